#include "ops/conv.hpp"

#include "ops/checks.hpp"
#include "ops/window_walk.hpp"

namespace qfuse::ops {
namespace {

template <class T>
void convolve(const Conv& op, Tensors in, const Tensor& output) {
  const Shape& weight_shape = in[1].shape();
  WindowWalk walk(op.window.axes(in[0].shape(), {weight_shape.begin() + 2, weight_shape.end()}));
  const int64_t batch = in[0].shape()[0];
  const int64_t filters = weight_shape[0];
  const int64_t group_channels = weight_shape[1];
  const int64_t input_size = walk.input_size();
  const int64_t kernel_size = walk.kernel_size();
  const int64_t output_size = walk.output_size();
  const std::span<T> images = in[0].elements<T>();
  const std::span<T> weights = in[1].elements<T>();
  const std::vector<T> bias = is_given(in, 2) ? in[2].to_vector<T>() : std::vector<T>(filters);
  const std::span<T> result = output.elements<T>();
  for (int64_t position = 0; position < output_size; ++position) {
    walk.move_to(position);
    for (int64_t plane = 0; plane < batch * filters; ++plane) {
      const int64_t filter = plane % filters;
      const T* image = &images[plane / (filters / op.group) * group_channels * input_size];
      const T* kernel = &weights[filter * group_channels * kernel_size];
      double sum = bias[filter];
      for (const WindowWalk::Tap& tap : walk.taps())
        for (int64_t channel = 0; channel < group_channels; ++channel)
          sum += double{image[channel * input_size + tap.input]} * kernel[channel * kernel_size + tap.kernel];
      result[plane * output_size + position] = static_cast<T>(sum);
    }
  }
}

}  // namespace

Type Conv::infer(const Operands& in) const {
  const Type& image = floats(in, 0);
  const Type& weights = of_dtype(in, 1, image.dtype);
  require(image.rank() == weights.rank() && image.rank() >= 3,
          "the input {} and the weights {} must have the same rank, of 3 or more", image, weights);
  const Dim& filters = weights.shape[0];
  require(group >= 1 && (!filters.is_constant() || filters.value() % group == 0),
          "{} filters cannot be divided into {} groups", filters, group);
  require(filters != 0 && weights.shape[1] != 0, "the weights {} are empty", weights);
  const Dim channels = weights.shape[1] * group;
  require(!never_equal(image.shape[1], channels), "the input {} has {} channels, but the weights take {}", image,
          image.shape[1], channels);
  if (in.has(2)) require_per_channel(in, 2, filters, "the bias", image.dtype);
  Dims shape = window.output_sizes(image.shape, window.kernel_of(weights.shape));
  shape.insert(shape.begin(), {image.shape[0], filters});
  return image.with_shape(std::move(shape));
}

Dim Conv::multiply_adds(const Operands& in, const Type& output) const {
  return product(output.shape) * product(std::span(in[1].shape).subspan(1));
}

void Conv::evaluate(Tensors in, Tensors out) const {
  (in[0].dtype() == DType::f32 ? convolve<float> : convolve<double>)(*this, in, out[0]);
}

}  // namespace qfuse::ops
