#include "ops/conv.hpp"

#include "ops/checks.hpp"
#include "ops/window_walk.hpp"

namespace qfuse::ops {

Type Conv::infer(const Operands& in) const {
  const Type& image = of_dtype(in, 0, DType::f32);
  const Type& weights = of_dtype(in, 1, DType::f32);
  require(image.rank() == weights.rank() && image.rank() >= 3,
          "the input {} and the weights {} must have the same rank, of 3 or more", image, weights);
  const Dim& filters = weights.shape[0];
  require(group >= 1 && (!filters.is_constant() || filters.value() % group == 0),
          "{} filters cannot be divided into {} groups", filters, group);
  require(filters != 0 && weights.shape[1] != 0, "the weights {} are empty", weights);
  const Dim channels = weights.shape[1] * group;
  require(!never_equal(image.shape[1], channels), "the input {} has {} channels, but the weights take {}", image,
          image.shape[1], channels);
  if (in.has(2)) require_per_channel(in, 2, filters, "the bias");
  Dims shape = window.output_sizes(image.shape, window.kernel_of(weights.shape));
  shape.insert(shape.begin(), {image.shape[0], filters});
  return image.with_shape(std::move(shape));
}

Dim Conv::multiply_adds(const Operands& in, const Type& output) const {
  return product(output.shape) * product(std::span(in[1].shape).subspan(1));
}

void Conv::evaluate(Tensors in, Tensors out) const {
  const Shape& weight_shape = in[1].shape();
  WindowWalk walk(window.axes(in[0].shape(), {weight_shape.begin() + 2, weight_shape.end()}));
  const int64_t batch = in[0].shape()[0];
  const int64_t filters = weight_shape[0];
  const int64_t group_channels = weight_shape[1];
  const int64_t input_size = walk.input_size();
  const int64_t kernel_size = walk.kernel_size();
  const int64_t output_size = walk.output_size();
  const std::span<float> images = in[0].elements<float>();
  const std::span<float> weights = in[1].elements<float>();
  const std::vector<float> bias = is_given(in, 2) ? in[2].to_vector<float>() : std::vector<float>(filters);
  const std::span<float> result = out[0].elements<float>();
  for (int64_t position = 0; position < output_size; ++position) {
    walk.move_to(position);
    for (int64_t plane = 0; plane < batch * filters; ++plane) {
      const int64_t filter = plane % filters;
      const float* image = &images[plane / (filters / group) * group_channels * input_size];
      const float* kernel = &weights[filter * group_channels * kernel_size];
      double sum = bias[filter];
      for (const WindowWalk::Tap& tap : walk.taps())
        for (int64_t channel = 0; channel < group_channels; ++channel)
          sum += double{image[channel * input_size + tap.input]} * kernel[channel * kernel_size + tap.kernel];
      result[plane * output_size + position] = static_cast<float>(sum);
    }
  }
}

}  // namespace qfuse::ops
