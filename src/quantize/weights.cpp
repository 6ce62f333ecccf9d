#include "quantize/weights.hpp"

#include <cmath>
#include <limits>

#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "kernels/fixed_point.hpp"
#include "kernels/quad_pairing.hpp"
#include "quantize/error_feedback.hpp"

namespace qfuse {
namespace {

constexpr int max_level = 127;
// Above this root mean square, too few quads find a partner in `pair_quads`. It leaves the weights 38 dB, more than
// activations get, and it binds only on channels without outliers, which lose the least to rounding.
constexpr float max_typical_level = 24;
// Other engines keep the bias in 32 bits, in units of the two scales' product.
constexpr float max_bias_level = 0x1p30F;
constexpr float min_scale = 1e-18F;

/// CPUs without VNNI add the products of neighbouring weights in 16 bits. Weights that leave room for that run faster
/// on our kernels there, and give right answers on engines that let the sum saturate. With an odd number of inputs,
/// which weights are summed depends on the engine.
enum class Pairs : uint8_t { none, even, all };

bool are_paired(int64_t first, Pairs pairs) { return pairs == Pairs::all || (pairs == Pairs::even && first % 2 == 0); }

float scale_of(std::span<const float> weights, Pairs pairs) {
  float scale = 0;
  double squares = 0;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    scale = std::max(scale, std::abs(weights[i]) / max_level);
    if (i > 0 && are_paired(i - 1, pairs))
      scale = std::max(scale, std::abs(weights[i - 1] + weights[i]) / kernels::max_weight_sum);
    squares += double{weights[i]} * weights[i];
  }
  const auto typical = static_cast<float>(std::sqrt(squares / static_cast<double>(weights.size())));
  return pairs == Pairs::none ? scale : std::max(scale, typical / max_typical_level);
}

float divisor_at(std::span<const float> divisors, int64_t channel) { return divisors.empty() ? 1 : divisors[channel]; }

/// One output channel's weights as kernels read them, with the input channels innermost.
struct Channel {
  std::span<const float> weights;
  std::span<int8_t> levels;
  float scale = 0;

  /// The nearest level that keeps the headroom, given the neighbours that are rounded already.
  void round(int64_t index, float target, Pairs pairs) const {
    int low = -max_level;
    int high = max_level;
    for (const int64_t other : {index - 1, index + 1})
      if (other >= 0 && other < std::ssize(levels) && are_paired(std::min(index, other), pairs)) {
        low = std::max(low, -kernels::max_weight_sum - levels[other]);
        high = std::min(high, kernels::max_weight_sum - levels[other]);
      }
    levels[index] =
        static_cast<int8_t>(std::rint(std::clamp(target / scale, static_cast<float>(low), static_cast<float>(high))));
  }
  float error(int64_t index) const { return weights[index] - static_cast<float>(levels[index]) * scale; }
};

}  // namespace

RoundedWeights round_weights(const Multiplication& layer, const LayerScales& scales, const InputMoments& moments,
                             int threads) {
  const Tensor& original = layer.node->input(1)->constant;
  const LinearMap& map = layer.map;
  const AxisOrder order = map.output_axis == 0 ? channels_last(original.rank()) : AxisOrder{1, 0};
  const Layout as_read = Layout::dense(original.shape()).transposed(order);
  const Tensor weights = gather_elements(original, as_read);
  const Tensor levels = Tensor::zeros(DType::i8, weights.shape());
  const int64_t outputs = weights.shape().front();
  const int64_t inputs = weights.shape().back();
  const int64_t depth = weights.size() / outputs;
  const int64_t outputs_per_group = outputs / map.groups;
  const Pairs pairs = layer.is_depthwise() ? Pairs::none : inputs % 2 == 0 ? Pairs::even : Pairs::all;

  RoundedWeights rounded{Tensor(DType::i8, original.shape()), std::vector<float>(outputs), map.bias};
  const auto channel_at = [&](int64_t output) {
    return Channel{weights.elements<float>().subspan(output * depth, depth),
                   levels.elements<int8_t>().subspan(output * depth, depth), rounded.scales[output]};
  };
  parallel_for(outputs, threads, [&](int64_t output) {
    const std::span<float> own = weights.elements<float>().subspan(output * depth, depth);
    const float divisor = divisor_at(scales.output_divisors, output);
    for (int64_t tap = 0; tap < depth; tap += inputs)
      for (int64_t input = 0; input < inputs; ++input)
        own[tap + input] *= divisor_at(scales.input_divisors, output / outputs_per_group * inputs + input) / divisor;
    rounded.bias[output] /= divisor;
    const float scale_for_bias = std::abs(rounded.bias[output]) / max_bias_level / scales.input;
    rounded.scales[output] =
        std::clamp(std::max(scale_of(own, pairs), scale_for_bias), min_scale, std::numeric_limits<float>::max());
    if (!scales.output) return;
    const double to_levels = double{scales.input} / *scales.output;
    if (const auto exact =
            kernels::FixedPoint::at_least(rounded.scales[output] * to_levels, rounded.bias[output] / *scales.output))
      rounded.scales[output] = static_cast<float>(exact->value() / to_levels);
  });

  const auto windows = static_cast<double>(std::max<int64_t>(moments.window_count(), 1));
  for (InputMoments::Block block : moments.blocks()) {
    if (!scales.input_divisors.empty())
      block.divide_by(
          scales.input_divisors.subspan(block.group * inputs + block.channels.begin, block.channels.size()));
    const ErrorFeedback feedback(block, moments.window_count(), layer.has_bias());
    std::vector<int64_t> indices;
    for (int64_t tap = 0; tap < depth; tap += inputs)
      for (int64_t input = block.channels.begin; input < block.channels.end; ++input) indices.push_back(tap + input);
    parallel_for(outputs_per_group, threads, [&](int64_t member) {
      const int64_t output = block.group * outputs_per_group + member;
      const Channel channel = channel_at(output);
      double lost = 0;
      feedback.apply([&](int64_t element, float correction) {
        const int64_t index = indices[element];
        channel.round(index, channel.weights[index] + correction, pairs);
        lost += channel.error(index) * block.sums[element];
        return channel.error(index);
      });
      rounded.bias[output] += static_cast<float>(lost / windows);
    });
  }
  copy_elements(levels, Layout::dense(levels.shape()), rounded.levels, as_read);
  return rounded;
}

}  // namespace qfuse
