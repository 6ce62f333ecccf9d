#include "ops/normalization.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/map_elements.hpp"

namespace qfuse::ops {
namespace {

const Type& with_channels(const Operands& in) {
  const Type& data = of_dtype(in, 0, DType::f32);
  require(data.rank() >= 2, "the input must have batch and channels, but is {}", data);
  return data;
}

const Type& with_axis(const Operands& in, int64_t axis) {
  normalize_axis(axis, in[0].rank());
  return of_dtype(in, 0, DType::f32);
}

/// Calls `transform` on a copy of each line of elements along `axis`, and stores what it leaves there.
template <class Transform>
void transform_lines(const Tensor& input, const Tensor& output, int64_t axis, const Transform& transform) {
  if (input.size() == 0) return;
  axis = normalize_axis(axis, input.rank());
  const Layout layout = Layout::dense(input.shape());
  const int64_t stride = layout.strides[axis];
  const std::span<float> from = input.elements<float>();
  const std::span<float> to = output.elements<float>();
  std::vector<double> line(layout.shape[axis]);
  StridedLoop<1>({layout.sliced(axis, 0, 1)}).for_each([&](const auto& start) {
    for (int64_t i = 0; i < std::ssize(line); ++i) line[i] = from[start[0] + i * stride];
    transform(line);
    for (int64_t i = 0; i < std::ssize(line); ++i) to[start[0] + i * stride] = static_cast<float>(line[i]);
  });
}

void log_softmax(std::vector<double>& line) {
  const double largest = std::ranges::max(line);
  double sum = 0;
  for (double& x : line) sum += std::exp(x -= largest);
  const double log_sum = std::log(sum);
  for (double& x : line) x -= log_sum;
}

}  // namespace

Type BatchNormalization::infer(const Operands& in) const {
  const Type& data = with_channels(in);
  // Where the channels are dynamic, the parameters must still agree with each other: passes fold them at load.
  const Dim channels = data.shape[1].is_constant() ? data.shape[1] : product(in[1].shape);
  for (int64_t index = 1; const char* role : {"the scale", "the bias", "the mean", "the variance"})
    require_per_channel(in, index++, channels, role);
  return data;
}

void BatchNormalization::evaluate(Tensors in, Tensors out) const {
  const auto per_channel = [&](const Tensor& list) { return along_axis(list, in[0], 1); };
  const Tensor factor(DType::f32, in[1].shape());
  map_elements<float, float, float>(
      factor, [&](float scale, float variance) { return scale / std::sqrt(variance + epsilon); }, in[1], in[4]);
  map_elements<float, float, float>(out[0], std::minus{}, in[0], per_channel(in[3]));
  map_elements<float, float, float, float>(
      out[0], [](float x, float scale, float bias) { return x * scale + bias; }, out[0], per_channel(factor),
      per_channel(in[2]));
}

Type Softmax::infer(const Operands& in) const { return with_axis(in, axis); }

void Softmax::evaluate(Tensors in, Tensors out) const {
  transform_lines(in[0], out[0], axis, [](std::vector<double>& line) {
    log_softmax(line);
    for (double& x : line) x = std::exp(x);
  });
}

Type LogSoftmax::infer(const Operands& in) const { return with_axis(in, axis); }

void LogSoftmax::evaluate(Tensors in, Tensors out) const { transform_lines(in[0], out[0], axis, log_softmax); }

Type LRN::infer(const Operands& in) const {
  require(size > 0, "the attribute size must be given and positive");
  return with_channels(in);
}

void LRN::evaluate(Tensors in, Tensors out) const {
  transform_lines(in[0], out[0], 1, [&](std::vector<double>& line) {
    const std::vector<double> channels = line;
    for (int64_t channel = 0; channel < std::ssize(line); ++channel) {
      const int64_t last = std::min(channel + *size / 2, std::ssize(line) - 1);
      double squares = 0;
      for (int64_t i = std::max<int64_t>(0, channel - (*size - 1) / 2); i <= last; ++i)
        squares += channels[i] * channels[i];
      line[channel] /= std::pow(bias + alpha * squares / static_cast<double>(*size), beta);
    }
  });
}

}  // namespace qfuse::ops
