#pragma once

#include <optional>
#include <span>
#include <vector>

#include "quantize/moments.hpp"
#include "quantize/recipe.hpp"

namespace qfuse {

struct FloatWeights {
  Tensor values;
  /// The axis of the output channels comes first, and that of the input channels last.
  AxisOrder order;
  int64_t groups = 1;
  /// One for each output channel, or none.
  std::vector<float> bias{};
  /// Whether kernels add the products of neighbouring input channels.
  bool summed_in_pairs = true;
  /// Whether the inputs are likely to share a mean, and neighbouring taps to see much the same.
  bool inputs_are_alike = false;

  static FloatWeights of(const Multiplication& layer);
};

struct RoundedWeights {
  /// int8, in the shape of the float weights.
  Tensor levels;
  /// One for each output channel.
  std::vector<float> scales;
  /// Corrected for the mean of what rounding changed.
  std::vector<float> bias;
};

struct LayerScales {
  Granularity granularity = Granularity::channel;
  Headroom headroom{};
  /// The step of the rounded input, if that is fixed.
  std::optional<float> input{};
  /// That of each channel of the layer's result, if nothing but a clamp or a move comes before its rounding.
  std::vector<float> outputs{};
  /// What each channel of the input has been divided by. Empty for none.
  std::vector<float> input_divisors{};
  /// The mean of what rounding adds to each channel of the input. Empty for none.
  std::vector<float> input_errors{};
};

/// The scale of one output channel's weights, whose input channels are innermost.
float least_scale_of(std::span<const float> weights, const Headroom& headroom);

/// `moments` are those of the input before it was divided, or null where there were no samples.
RoundedWeights round_weights(const FloatWeights& original, const LayerScales& scales, const InputMoments* moments,
                             int threads);

}  // namespace qfuse
