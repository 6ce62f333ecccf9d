#pragma once

#include "quantize/quantize.hpp"
#include "runtime/program.hpp"

namespace qfuse {

/// A float value, with its channels last, and how it will be rounded.
struct RoundedValue {
  Exposed value;
  Quantization quantization;
  /// Is added first.
  float offset = 0;
};

/// For each value and channel, the mean of what rounding and clipping add. It is not zero where a channel keeps to one
/// number, as it does wherever the ReLUs before it are shut, or stays within a level of zero.
std::vector<std::vector<float>> mean_rounding_errors(const Graph& graph, std::span<const RoundedValue> values,
                                                     std::span<const Sample> samples, int threads);

}  // namespace qfuse
