#pragma once

#include <optional>
#include <span>
#include <vector>

#include "quantize/moments.hpp"

namespace qfuse {

struct RoundedWeights {
  /// int8, in the shape of the layer's own weights.
  Tensor levels;
  /// One for each output channel.
  std::vector<float> scales;
  /// Corrected for the mean of what rounding changed.
  std::vector<float> bias;
};

struct LayerScales {
  /// The step of the rounded input.
  float input = 1;
  /// That of the layer's result, if nothing but a clamp or a move comes before its rounding.
  std::optional<float> output;
  /// What each channel of the input has been divided by, and of the output shall be. Empty for none.
  std::span<const float> input_divisors;
  std::span<const float> output_divisors;
};

/// `moments` are those of the input before it was divided.
RoundedWeights round_weights(const Multiplication& layer, const LayerScales& scales, const InputMoments& moments,
                             int threads);

}  // namespace qfuse
