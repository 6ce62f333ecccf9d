#pragma once

#include <span>
#include <vector>

#include "quantize/layers.hpp"

namespace qfuse {

struct RoundedWeights {
  /// int8, in the shape of the layer's own weights.
  Tensor levels;
  /// One for each output channel.
  std::vector<float> scales;
  /// Corrected for the mean of what rounding changed.
  std::vector<float> bias;
};

/// `mean_input` has the mean of each input channel, or is empty if that isn't known.
RoundedWeights round_weights(const Multiplication& layer, float input_scale, std::span<const double> mean_input);

}  // namespace qfuse
