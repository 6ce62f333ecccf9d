#include "ops/pool.hpp"

#include <cmath>
#include <limits>
#include <ranges>

#include "base/float16.hpp"
#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"
#include "ops/reduce.hpp"
#include "ops/slices.hpp"
#include "ops/window_walk.hpp"

namespace qfuse::ops {
namespace {

Type pooled_type(const Type& image, const Window& window, int64_t ceil_mode) {
  require(window.kernel_shape.has_value(), "the attribute kernel_shape is missing");
  const Shape& kernel = *window.kernel_shape;
  Dims shape = window.output_sizes(image.shape, kernel, ceil_mode != 0);
  for (size_t i = 0; window.pads && i < window.pads->size(); ++i)
    require((*window.pads)[i] < kernel[i % kernel.size()], "a pad of {} is not smaller than the window of {}",
            (*window.pads)[i], kernel[i % kernel.size()]);
  shape.insert(shape.begin(), {image.shape[0], image.shape[1]});
  return image.with_shape(std::move(shape));
}

/// Sets each output element to `pool(channel, walk)`, with the walk at that element's position.
template <class T, class Pool>
void pool_windows(const Tensor& input, const Tensor& output, const Window& window, int64_t ceil_mode,
                  const Pool& pool) {
  const WindowWalk start(window.axes(input.shape(), *window.kernel_shape, ceil_mode != 0));
  const int64_t input_size = start.input_size();
  const int64_t output_size = start.output_size();
  const std::span<T> channels = input.elements<T>();
  const auto result = output.elements<decltype(pool(channels.data(), start))>();
  share_out(output_size, input.size() / output_size, [&](Range positions) {
    WindowWalk walk = start;
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      walk.move_to(position);
      for (int64_t channel = 0; channel < output.size() / output_size; ++channel)
        result[channel * output_size + position] = pool(&channels[channel * input_size], walk);
    }
  });
}

void pool_floats(const Tensor& input, const Tensor& output, const Window& window, int64_t ceil_mode, const auto& pool) {
  with_float_type(input.dtype(), [&]<class T>(T) { pool_windows<T>(input, output, window, ceil_mode, pool); });
}

template <class T>
T largest_tap(const T* channel, const WindowWalk& walk) {
  T largest = std::numeric_limits<T>::lowest();
  if (!walk.taps().empty()) largest = channel[walk.taps()[0].input];
  for (const WindowWalk::Tap& tap : walk.taps()) largest = std::max(largest, channel[tap.input]);
  return largest;
}

void reduce_spatial_axes(const auto& reduction, Tensors in, Tensors out) {
  const AxisOrder axes = row_major(in[0].rank());
  reduction.evaluate(std::array{in[0], Tensor::vector(AxisOrder(axes.begin() + 2, axes.end()))}, out);
}

Type globally_pooled(Type type) {
  require(type.rank() >= 3, "the input must have batch, channels and spatial axes, but is {}", type);
  for (Dim& size : std::span(type.shape).subspan(2)) {
    require(size != 0, "the image is empty");
    size = 1;
  }
  return type;
}

/// A maximum only picks elements, so it takes the narrow types too.
Type compared_type(const Operands& in) {
  return is_8_bit_integer(in[0].dtype) || in[0].dtype == DType::bf16 ? in[0] : floats(in, 0);
}

}  // namespace

Type MaxPool::infer(const Operands& in) const { return pooled_type(compared_type(in), window, ceil_mode); }

void MaxPool::evaluate(Tensors in, Tensors out) const {
  if (in[0].dtype() == DType::bf16)
    return copy_dense(narrowed(Op(*this).evaluate(std::array{widened(in[0])})[0], DType::bf16), out[0]);
  const auto pool = [&]<class T>(T) { pool_windows<T>(in[0], out[0], window, ceil_mode, largest_tap<T>); };
  if (is_float(in[0].dtype())) return with_float_type(in[0].dtype(), pool);
  in[0].dtype() == DType::u8 ? pool(uint8_t{}) : pool(int8_t{});
}

std::vector<Type> MaxPoolWithIndices::infer(const Operands& in) const {
  const Type values = pool.infer(in);
  return {values, {DType::i64, values.shape}};
}

void MaxPoolWithIndices::evaluate(Tensors in, Tensors out) const {
  const Tensor images = converted(in[0], DType::f64);
  const double* first = images.elements<double>().data();
  pool_windows<double>(images, out[1], pool.window, pool.ceil_mode, [&](const double* channel, const WindowWalk& walk) {
    const auto largest = std::ranges::max_element(walk.taps(), {}, [&](const auto& tap) { return channel[tap.input]; });
    return channel - first + (walk.taps().empty() ? 0 : largest->input);
  });
  pool.evaluate(in, out);
  if (pool.storage_order == 0) return;
  const std::span<const int64_t> sizes = std::span(images.shape()).subspan(2);
  for (int64_t& index : out[1].elements<int64_t>()) {
    int64_t column_major = 0;
    for (const int64_t size : sizes | std::views::reverse)
      column_major = column_major * size + std::exchange(index, index / size) % size;
    index = index * element_count(sizes) + column_major;
  }
}

Type AveragePool::infer(const Operands& in) const { return pooled_type(floats(in, 0), window, ceil_mode); }

void AveragePool::evaluate(Tensors in, Tensors out) const {
  pool_floats(in[0], out[0], window, ceil_mode, [&]<class T>(const T* channel, const WindowWalk& walk) {
    double sum = 0;
    for (const WindowWalk::Tap& tap : walk.taps()) sum += channel[tap.input];
    const double count = count_include_pad ? walk.padded_tap_count() : static_cast<double>(walk.taps().size());
    return static_cast<T>(sum / std::max(count, 1.0));
  });
}

Type LpPool::infer(const Operands& in) const {
  require(p > 0, "p cannot be {}", p);
  return pooled_type(floats(in, 0), window, ceil_mode);
}

void LpPool::evaluate(Tensors in, Tensors out) const {
  const auto power = static_cast<double>(p);
  pool_floats(in[0], out[0], window, ceil_mode, [&]<class T>(const T* channel, const WindowWalk& walk) {
    double sum = 0;
    for (const WindowWalk::Tap& tap : walk.taps()) sum += std::pow(std::abs(channel[tap.input]), power);
    return static_cast<T>(std::pow(sum, 1 / power));
  });
}

Type GlobalAveragePool::infer(const Operands& in) const { return globally_pooled(floats(in, 0)); }

void GlobalAveragePool::evaluate(Tensors in, Tensors out) const { reduce_spatial_axes(ReduceMean{}, in, out); }

Type GlobalMaxPool::infer(const Operands& in) const { return globally_pooled(compared_type(in)); }

void GlobalMaxPool::evaluate(Tensors in, Tensors out) const { reduce_spatial_axes(ReduceMax{}, in, out); }

}  // namespace qfuse::ops
