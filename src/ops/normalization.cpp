#include "ops/normalization.hpp"

#include <cmath>
#include <numeric>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

const Type& with_axis(const Operands& in, int64_t axis) {
  normalize_axis(axis, in[0].rank());
  return floats(in, 0);
}

const Type& float_channels(const Operands& in) {
  return in[0].dtype == DType::f64 && in[0].rank() >= 2 ? in[0] : with_channels(in);
}

/// Calls `transform` on a copy of each line of elements along `axis`, and stores what it leaves there.
template <class Transform>
void transform_lines(const Tensor& input, const Tensor& output, int64_t axis, const Transform& transform) {
  if (input.size() == 0) return;
  const Lines lines(input.shape(), axis);
  share_out(lines.count(), lines.length, [&](Range share) {
    std::vector<double> line(lines.length);
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int64_t start = lines.start(index);
      with_float_type(input.dtype(), [&]<class T>(T) {
        const std::span<T> from = input.elements<T>();
        const std::span<T> to = output.elements<T>();
        for (int64_t i = 0; i < lines.length; ++i) line[i] = from[start + i * lines.width];
        transform(line);
        for (int64_t i = 0; i < lines.length; ++i) to[start + i * lines.width] = static_cast<T>(line[i]);
      });
    }
  });
}

/// Gives each of the input's equal, dense groups a mean of 0 and a variance of 1. It has one for each element of
/// `means`.
template <class T>
void standardize(const Tensor& input, float epsilon, const Tensor& output, const Tensor& means, const Tensor& factors) {
  if (means.size() == 0) return;
  const int64_t width = input.size() / means.size();
  share_out(means.size(), width, [&](Range share) {
    for (int64_t index = share.begin; index < share.end; ++index) {
      const std::span<const T> group = input.elements<T>().subspan(index * width, width);
      const auto average = [&](const auto& term) {
        return std::transform_reduce(group.begin(), group.end(), 0.0, std::plus{}, term) / static_cast<double>(width);
      };
      const double mean = average([](double x) { return x; });
      const double factor = 1 / std::sqrt(average([=](double x) { return (x - mean) * (x - mean); }) + epsilon);
      std::ranges::transform(group, output.elements<T>().begin() + index * width,
                             [=](double x) { return static_cast<T>((x - mean) * factor); });
      means.elements<float>()[index] = static_cast<float>(mean);
      factors.elements<float>()[index] = static_cast<float>(factor);
    }
  });
}

Tensor standardized(const Tensor& input, float epsilon, const Tensor& means, const Tensor& factors) {
  const Tensor output(input.dtype(), input.shape());
  with_float_type(input.dtype(), [&]<class T>(T) { standardize<T>(input, epsilon, output, means, factors); });
  return output;
}

void scale_and_shift(const Tensor& input, const Tensor& scales, const Tensor& biases, const Tensor& output) {
  with_float_type(output.dtype(), [&]<class T>(T) {
    map_elements<T, T, T, T>(output, [](T x, T scale, T bias) { return x * scale + bias; }, input, scales, biases);
  });
}

const Type& with_scale_and_bias(const Operands& in) {
  const Type& data = float_channels(in);
  require_per_channel(in, 1, data.shape[1], "the scale", data.dtype);
  require_per_channel(in, 2, data.shape[1], "the bias", data.dtype);
  return data;
}

void log_softmax(std::vector<double>& line) {
  const double largest = std::ranges::max(line);
  // The largest's own 1 is kept out of the sum, where it would swallow the small terms.
  double ties = 0;
  double others = 0;
  for (double& x : line) {
    x -= largest;
    (x == 0 ? ties : others) += std::exp(x);
  }
  const double log_sum = std::log1p(ties - 1 + others);
  for (double& x : line) x -= log_sum;
}

}  // namespace

Type BatchNormalization::infer(const Operands& in) const {
  const Type& data = float_channels(in);
  // Where the channels are dynamic, the parameters must still agree with each other: passes fold them at load.
  const Dim channels = data.shape[1].is_constant() ? data.shape[1] : product(in[1].shape);
  for (int64_t index = 1; const char* role : {"the scale", "the bias", "the mean", "the variance"})
    require_per_channel(in, index++, channels, role, data.dtype);
  return data;
}

void BatchNormalization::evaluate(Tensors in, Tensors out) const {
  const auto per_channel = [&](const Tensor& list) { return along_axis(list, in[0], 1); };
  const Tensor factor(in[0].dtype(), in[1].shape());
  const Tensor centred(in[0].dtype(), in[0].shape());
  with_float_type(in[0].dtype(), [&]<class T>(T) {
    map_elements<T, T, T>(
        factor, [&](T scale, T variance) { return scale / std::sqrt(variance + epsilon); }, in[1], in[4]);
    map_elements<T, T, T>(centred, std::minus{}, in[0], per_channel(in[3]));
  });
  scale_and_shift(centred, per_channel(factor), per_channel(in[2]), out[0]);
}

std::vector<Type> LayerNormalization::infer(const Operands& in) const {
  require(stash_type == 1, "stash_type other than float32 is not supported");
  const Type& data = floats(in, 0);
  require_broadcasts_to(of_dtype(in, 1, data.dtype), data.shape, "the scale");
  if (in.has(2)) require_broadcasts_to(of_dtype(in, 2, data.dtype), data.shape, "the bias");
  Type statistics{DType::f32, data.shape};
  std::fill(statistics.shape.begin() + normalize_axis(axis, data.rank()), statistics.shape.end(), 1);
  return {data, statistics, statistics};
}

void LayerNormalization::evaluate(Tensors in, Tensors out) const {
  const Tensor bias = is_given(in, 2) ? in[2] : Tensor::zeros(in[0].dtype(), {});
  scale_and_shift(standardized(in[0], epsilon, out[1], out[2]), in[1], bias, out[0]);
}

Type GroupNormalization::infer(const Operands& in) const {
  const Type& data = with_scale_and_bias(in);
  require(num_groups > 0 && (!data.shape[1].is_constant() || data.shape[1].value() % num_groups == 0),
          "{} channels cannot be divided into {} groups", data.shape[1], num_groups);
  return data;
}

void GroupNormalization::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Shape groups{in[0].shape()[0], num_groups};
  const Tensor standard = standardized(in[0], epsilon, {DType::f32, groups}, {DType::f32, groups});
  scale_and_shift(standard, along_axis(in[1], in[0], 1), along_axis(in[2], in[0], 1), out[0]);
}

Type InstanceNormalization::infer(const Operands& in) const { return with_scale_and_bias(in); }

void InstanceNormalization::evaluate(Tensors in, Tensors out) const {
  GroupNormalization{epsilon, in[0].shape()[1]}.evaluate(in, out);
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
  return float_channels(in);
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
