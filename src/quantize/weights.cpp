#include "quantize/weights.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "kernels/fixed_point.hpp"
#include "kernels/quad_pairing.hpp"
#include "kernels/wrapping_gemm.hpp"
#include "quantize/error_feedback.hpp"

namespace qfuse {
namespace {

constexpr int max_level = 127;
// Other engines keep the bias in 32 bits, in units of the two scales' product.
constexpr float max_bias_level = 0x1p30F;
constexpr float min_scale = 1e-18F;

/// CPUs without VNNI add the products of neighbouring weights in 16 bits. Weights that leave room for that run faster
/// on our kernels there, and give right answers on engines that let the sum saturate. With an odd number of inputs,
/// which weights are summed depends on the engine.
enum class Pairs : uint8_t { none, even, all };

bool are_paired(int64_t first, Pairs pairs) { return pairs == Pairs::all || (pairs == Pairs::even && first % 2 == 0); }

float scale_of(std::span<const float> weights, Pairs pairs, const Headroom& headroom) {
  float scale = 0;
  double squares = 0;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    scale = std::max(scale, std::abs(weights[i]) / max_level);
    if (i > 0 && are_paired(i - 1, pairs))
      scale = std::max(scale, std::abs(weights[i - 1] + weights[i]) / kernels::max_weight_sum);
    squares += double{weights[i]} * weights[i];
  }
  const auto typical = static_cast<float>(std::sqrt(squares / static_cast<double>(weights.size())));
  if (std::isfinite(headroom.block_norm))
    scale = std::max(scale, std::sqrt(kernels::largest_squared_norm(weights)) / headroom.block_norm);
  return pairs == Pairs::none ? scale : std::max(scale, typical / headroom.typical_level);
}

/// One output channel's weights as kernels read them, with the input channels innermost.
struct Channel {
  std::span<const float> weights;
  std::span<int8_t> levels;
  float scale = 0;
  Pairs pairs = Pairs::none;

  /// The nearest level that keeps the headroom, given the neighbours that are rounded already.
  void round(int64_t index, float target) const {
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

/// The step of weights that were int8 before. Rounding them to another would only add to their error.
std::optional<float> former_scale_of(std::span<const float> weights) {
  float largest = 0;
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  for (int top = max_level; top > 0 && largest > 0; --top) {
    const float step = largest / static_cast<float>(top);
    const auto is_level = [&](float weight) { return std::abs(std::remainder(weight, step)) < largest * 1e-5F; };
    if (std::ranges::all_of(weights, is_level)) return step;
  }
  return std::nullopt;
}

/// Error feedback for inputs that nobody measured, taken to share a mean and to be alike within a window. It steers the
/// sum of all errors, and that of each window's, toward zero.
void round_for_alike_inputs(const Channel& channel, int64_t inputs) {
  // The variance of an input's own part, over that of the part that it shares with all, and with its window.
  constexpr float own_over_common = 4;
  constexpr float own_over_window = 1;
  const int64_t taps = std::ssize(channel.weights) / inputs;
  float total = 0;
  for (int64_t input = 0; input < inputs; ++input) {
    float window = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t index = tap * inputs + input;
      const float common = total / (static_cast<float>((inputs - input) * taps - tap) + own_over_common);
      const float local = window / (static_cast<float>(taps - tap) + own_over_window);
      channel.round(index, channel.weights[index] + (inputs > 1 ? common : 0) + local);
      total += channel.error(index);
      window += channel.error(index);
    }
  }
}

/// The smallest scale from `least` up that suits the bias and the integer arithmetic.
float usable_scale(float least, float bias, std::optional<float> input = {}, std::optional<float> output = {}) {
  if (input) least = std::max(least, std::abs(bias) / max_bias_level / *input);
  least = std::clamp(least, min_scale, std::numeric_limits<float>::max());
  if (!input || !output) return least;
  const double to_levels = double{*input} / *output;
  const auto exact = kernels::FixedPoint::at_least(least * to_levels, bias / *output);
  return exact ? static_cast<float>(exact->value() / to_levels) : least;
}

std::optional<float> output_step(const LayerScales& scales, int64_t channel) {
  return scales.outputs.empty() ? std::nullopt : std::optional(scales.outputs[channel]);
}

void share_one_scale(std::span<Channel> channels, std::span<const float> bias, const LayerScales& scales) {
  const float largest_bias = std::abs(std::ranges::max(bias, {}, [](float value) { return std::abs(value); }));
  const float scale = usable_scale(std::ranges::max(channels, {}, &Channel::scale).scale, largest_bias, scales.input,
                                   output_step(scales, 0));
  for (Channel& channel : channels) channel.scale = scale;
}

/// What the errors of its inputs add to a channel's result, on average.
float drift_of(const Channel& channel, std::span<const float> input_errors) {
  double drift = 0;
  for (size_t tap = 0; tap < channel.weights.size(); tap += input_errors.size())
    drift = std::inner_product(input_errors.begin(), input_errors.end(), &channel.weights[tap], drift);
  return static_cast<float>(drift);
}

/// Other engines round the bias of a layer whose result is rounded, so they agree best on one that is whole already.
/// Where the input is dead, the unit may be too coarse for that.
float in_whole_units(float bias, float unit, float output_step) {
  const float whole = std::rint(bias / unit) * unit;
  return std::abs(whole - bias) < 2 * output_step ? whole : bias;
}

/// Also corrects `bias`.
void round_with_feedback(std::span<const Channel> channels, const FloatWeights& original, const LayerScales& scales,
                         const InputMoments& moments, std::span<float> bias, int threads) {
  const int64_t inputs = original.values.shape()[original.order.back()];
  const int64_t outputs_per_group = std::ssize(channels) / original.groups;
  const auto windows = static_cast<double>(std::max<int64_t>(moments.window_count(), 1));
  for (InputMoments::Block block : moments.blocks()) {
    if (!scales.input_divisors.empty())
      block.divide_by(
          std::span(scales.input_divisors).subspan(block.group * inputs + block.channels.begin, block.channels.size()));
    const ErrorFeedback feedback(block, moments.window_count(), !original.bias.empty());
    std::vector<int64_t> indices;
    for (int64_t tap = 0; tap < std::ssize(channels[0].weights); tap += inputs)
      for (int64_t input = block.channels.begin; input < block.channels.end; ++input) indices.push_back(tap + input);
    parallel_for(outputs_per_group, threads, [&](int64_t member) {
      const int64_t output = block.group * outputs_per_group + member;
      const Channel& channel = channels[output];
      double lost = 0;
      feedback.apply([&](int64_t element, float correction) {
        const int64_t index = indices[element];
        channel.round(index, channel.weights[index] + correction);
        lost += channel.error(index) * block.sums[element];
        return channel.error(index);
      });
      bias[output] += static_cast<float>(lost / windows);
    });
  }
}

}  // namespace

FloatWeights FloatWeights::of(const Multiplication& layer) {
  const Tensor& values = layer.node->input(1)->constant;
  return {.values = values,
          .order = layer.map.output_axis == 0 ? channels_last(values.rank()) : AxisOrder{1, 0},
          .groups = layer.map.groups,
          .bias = layer.has_bias() ? layer.map.bias : std::vector<float>{},
          .summed_in_pairs = !layer.is_depthwise(),
          .inputs_are_alike = true};
}

float least_scale_of(std::span<const float> weights, const Headroom& headroom) {
  return scale_of(weights, Pairs::even, headroom);
}

RoundedWeights round_weights(const FloatWeights& original, const LayerScales& scales, const InputMoments* moments,
                             int threads) {
  const Layout as_read = Layout::dense(original.values.shape()).transposed(original.order);
  const Tensor weights = gather_elements(original.values, as_read);
  const Tensor levels = Tensor::zeros(DType::i8, weights.shape());
  const int64_t outputs = weights.shape().front();
  const int64_t inputs = weights.shape().back();
  const int64_t depth = weights.size() / outputs;
  const bool keeps_headroom = original.summed_in_pairs && weights.size() >= scales.headroom.fewest_weights;
  const Pairs pairs = !keeps_headroom ? Pairs::none : inputs % 2 == 0 ? Pairs::even : Pairs::all;
  const bool per_channel = scales.granularity == Granularity::channel;

  RoundedWeights rounded{Tensor(DType::i8, original.values.shape()), {}, original.bias};
  rounded.bias.resize(outputs);
  std::vector<Channel> channels(outputs);
  parallel_for(outputs, threads, [&](int64_t output) {
    const std::span<const float> own = weights.elements<float>().subspan(output * depth, depth);
    const float bias = rounded.bias[output];
    const std::optional<float> former = per_channel && !moments ? former_scale_of(own) : std::nullopt;
    const float least = former ? *former : scale_of(own, pairs, scales.headroom);
    const float scale =
        per_channel ? usable_scale(least, bias, scales.input, former ? std::nullopt : output_step(scales, output))
                    : least;
    channels[output] = {own, levels.elements<int8_t>().subspan(output * depth, depth), scale,
                        former ? Pairs::none : pairs};
  });
  if (!per_channel) share_one_scale(channels, rounded.bias, scales);

  if (moments) {
    round_with_feedback(channels, original, scales, *moments, rounded.bias, threads);
  } else {
    parallel_for(outputs, threads, [&](int64_t output) {
      const Channel& channel = channels[output];
      if (original.inputs_are_alike) return round_for_alike_inputs(channel, inputs);
      for (int64_t index = 0; index < depth; ++index) channel.round(index, channel.weights[index]);
    });
  }
  for (int64_t output = 0; output < outputs && !scales.input_errors.empty(); ++output)
    rounded.bias[output] -=
        drift_of(channels[output],
                 std::span(scales.input_errors).subspan(output / (outputs / original.groups) * inputs, inputs));
  for (int64_t output = 0; output < outputs && scales.input && !scales.outputs.empty(); ++output)
    rounded.bias[output] =
        in_whole_units(rounded.bias[output], *scales.input * channels[output].scale, scales.outputs[output]);
  for (const Channel& channel : channels) rounded.scales.push_back(channel.scale);
  copy_elements(levels, Layout::dense(levels.shape()), rounded.levels, as_read);
  return rounded;
}

}  // namespace qfuse
