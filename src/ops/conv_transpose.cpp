#include "ops/conv_transpose.hpp"

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/map_elements.hpp"
#include "ops/window_walk.hpp"

namespace qfuse::ops {
namespace {

/// Some exporters list the batch and the channels too.
Shape spatial_output_shape(const Shape& listed, int64_t count) {
  return checked_list(Shape(listed.begin() + (std::ssize(listed) == count + 2 ? 2 : 0), listed.end()), "output_shape",
                      count, 1);
}

Dim uncropped_size(const WindowAxis& axis, const Dim& input) { return (input - 1) * axis.stride + axis.extent(); }

}  // namespace

std::optional<std::vector<WindowAxis>> ConvTranspose::axes(const Dims& input, const Shape& kernel) const {
  std::vector<WindowAxis> result = window.declared_axes(std::ssize(input), kernel);
  const int64_t count = std::ssize(result);
  const Shape extra = checked_list(output_padding, "output_padding", count, 0);
  for (int64_t i = 0; i < count; ++i) {
    WindowAxis& axis = result[i];
    if (output_shape || window.pads_to_same_size()) {
      const Dim size = output_shape ? input[2 + i] : 1;  // With auto_pad alone, all sizes get the same pads.
      const int64_t wanted = output_shape ? spatial_output_shape(*output_shape, count)[i] : axis.stride;
      const Dim excess = uncropped_size(axis, size) + extra[i] - wanted;
      if (!excess.is_constant()) return std::nullopt;
      const int64_t cropped = std::max<int64_t>(excess.value(), 0);
      axis.pad_begin = window.auto_pad == "SAME_UPPER" ? cropped / 2 : cropped - cropped / 2;
      axis.pad_end = excess.value() - axis.pad_begin;
    }
    axis.pad_end -= extra[i];
  }
  return result;
}

Type ConvTranspose::infer(const Operands& in) const {
  const Type& image = floats(in, 0);
  const Type& weights = of_dtype(in, 1, image.dtype);
  require(image.rank() == weights.rank() && image.rank() >= 3,
          "the input {} and the weights {} must have the same rank, of 3 or more", image, weights);
  const Dim& channels = weights.shape[0];
  require(group >= 1 && (!channels.is_constant() || channels.value() % group == 0),
          "{} channels cannot be divided into {} groups", channels, group);
  require(channels != 0 && weights.shape[1] != 0, "the weights {} are empty", weights);
  require(!never_equal(image.shape[1], channels), "the input {} has {} channels, but the weights take {}", image,
          image.shape[1], channels);
  Dims shape{image.shape[0], weights.shape[1] * group};
  if (in.has(2)) require_per_channel(in, 2, shape[1], "the bias", image.dtype);
  const std::optional<std::vector<WindowAxis>> windows = axes(image.shape, window.kernel_of(weights.shape));
  for (int64_t i = 0; i < image.rank() - 2; ++i) {
    require(image.shape[2 + i] != 0, "the image is empty");
    const WindowAxis* axis = windows ? &(*windows)[i] : nullptr;
    const Dim size = axis ? uncropped_size(*axis, image.shape[2 + i]) - axis->pad_begin - axis->pad_end
                          : spatial_output_shape(output_shape.value(), image.rank() - 2)[i];
    require(!size.is_constant() || size.value() > 0, "the image is too small: the pads leave a size of {}", size);
    shape.push_back(size);
  }
  return image.with_shape(std::move(shape));
}

Dim ConvTranspose::multiply_adds(const Operands& in, const Type& /*output*/) const {
  return product(in[0].shape) * product(std::span(in[1].shape).subspan(1));
}

void ConvTranspose::evaluate(Tensors in, Tensors out) const {
  // It adds to the pixels that a convolution of its output would read.
  const Shape& weight_shape = in[1].shape();
  std::vector<WindowAxis> windows =
      axes(to_dims(in[0].shape()), {weight_shape.begin() + 2, weight_shape.end()}).value();
  for (size_t i = 2; WindowAxis& axis : windows) {
    axis.input = out[0].shape()[i];
    axis.output = in[0].shape()[i++];
  }
  const WindowWalk start(windows);
  const int64_t filters = out[0].shape()[1];
  const int64_t group_filters = weight_shape[1];
  const int64_t group_channels = weight_shape[0] / group;
  const int64_t image_size = start.output_size();
  const int64_t kernel_size = start.kernel_size();
  const std::vector<double> bias = is_given(in, 2) ? in[2].to_vector<double>() : std::vector<double>(filters);
  const std::vector<double> images = in[0].to_vector<double>();
  const std::vector<double> weights = in[1].to_vector<double>();
  share_out(out[0].shape()[0] * filters, image_size * group_channels * kernel_size, [&](Range planes) {
    WindowWalk walk = start;
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      const int64_t filter = plane % filters;
      const double* image = &images[plane / group_filters * group_channels * image_size];
      const int64_t first_kernel = filter / group_filters * group_channels * group_filters + filter % group_filters;
      const double* kernel = &weights[first_kernel * kernel_size];
      std::vector<double> sums(walk.input_size(), bias[filter]);
      for (int64_t position = 0; position < image_size; ++position) {
        walk.move_to(position);
        for (int64_t channel = 0; channel < group_channels; ++channel)
          for (const WindowWalk::Tap& tap : walk.taps())
            sums[tap.input] +=
                image[channel * image_size + position] * kernel[channel * group_filters * kernel_size + tap.kernel];
      }
      with_float_type(out[0].dtype(), [&]<class T>(T) {
        std::ranges::copy(sums, out[0].elements<T>().begin() + plane * walk.input_size());
      });
    }
  });
}

}  // namespace qfuse::ops
