#include "ops/window.hpp"

#include <limits>

namespace qfuse::ops {
namespace {

// Products of two attributes then fit in 64 bits.
constexpr int64_t largest_attribute = std::numeric_limits<int32_t>::max();

Dim output_size(const Window& window, const WindowAxis& axis, const Dim& input, bool ceil_mode) {
  require(input != 0, "the image is empty");
  if (window.pads_to_same_size()) return ceil_div(input, Dim(axis.stride));
  // How far past the input's end a window may reach. Rounding up extends that, but no window starts past the end.
  const int64_t overhang = ceil_mode ? std::min(axis.pad_end + axis.stride, axis.extent()) - 1 : axis.pad_end;
  Dim size = floor_div(input + (axis.pad_begin + overhang - axis.extent()), Dim(axis.stride)) + 1;
  require(!size.is_constant() || size.value() > 0,
          "the image is too small: a window of {} does not fit in a size of {} padded by {}", axis.extent(), input,
          axis.pad_begin + axis.pad_end);
  return size;
}

}  // namespace

Shape checked_list(const std::optional<Shape>& list, std::string_view name, int64_t length, int64_t least) {
  if (!list) return Shape(length, least);
  if (std::ssize(*list) != length) fail("{} must have {} elements, but is {}", name, length, bracketed(*list));
  for (const int64_t element : *list)
    require(element >= least && element <= largest_attribute, "{} cannot contain {}", name, element);
  return *list;
}

std::vector<WindowAxis> Window::declared_axes(int64_t input_rank, const Shape& kernel) const {
  const int64_t count = input_rank - 2;
  require(count >= 1 && count <= 3, "the input must have batch, channels and 1 to 3 spatial axes, but has rank {}",
          input_rank);
  checked_list(kernel, "the kernel's shape", count, 1);
  if (kernel_shape && *kernel_shape != kernel)
    fail("kernel_shape is {}, but the weights have {}", bracketed(*kernel_shape), bracketed(kernel));
  const Shape steps = checked_list(strides, "strides", count, 1);
  const Shape gaps = checked_list(dilations, "dilations", count, 1);
  const Shape margins = checked_list(pads, "pads", 2 * count, 0);
  if (auto_pad != "NOTSET") {
    require(auto_pad == "VALID" || pads_to_same_size(), "auto_pad cannot be '{}'", auto_pad);
    require(std::ranges::max(margins) == 0, "pads cannot be given together with auto_pad");
  }
  std::vector<WindowAxis> axes(count);
  for (int64_t i = 0; i < count; ++i)
    axes[i] = {.kernel = kernel[i],
               .stride = steps[i],
               .dilation = gaps[i],
               .pad_begin = margins[i],
               .pad_end = margins[count + i]};
  return axes;
}

Shape Window::kernel_of(const Dims& weights) const {
  const Dims sizes(weights.begin() + 2, weights.end());
  return all_constant(sizes) || !kernel_shape ? to_shape(sizes) : *kernel_shape;
}

Dims Window::output_sizes(const Dims& input, const Shape& kernel, bool ceil_mode) const {
  Dims sizes;
  for (const WindowAxis& axis : declared_axes(std::ssize(input), kernel))
    sizes.push_back(output_size(*this, axis, input[2 + sizes.size()], ceil_mode));
  return sizes;
}

std::vector<WindowAxis> Window::axes(const Shape& input, const Shape& kernel, bool ceil_mode) const {
  std::vector<WindowAxis> result = declared_axes(std::ssize(input), kernel);
  for (size_t i = 2; WindowAxis& axis : result) {
    axis.input = input[i++];
    axis.output = output_size(*this, axis, axis.input, ceil_mode).value();
    if (!pads_to_same_size()) continue;
    const int64_t padding = std::max<int64_t>(0, (axis.output - 1) * axis.stride + axis.extent() - axis.input);
    axis.pad_begin = auto_pad == "SAME_UPPER" ? padding / 2 : padding - padding / 2;
    axis.pad_end = padding - axis.pad_begin;
  }
  return result;
}

}  // namespace qfuse::ops
