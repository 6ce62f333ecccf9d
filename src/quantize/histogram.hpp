#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

/// The distribution of an activation, channel by channel, in constant memory. Bins are an eighth of an octave wide and
/// end just above the largest magnitude so far, so the order of the samples doesn't matter.
class Histogram {
 public:
  explicit Histogram(int64_t channels = 1);

  /// The channels are innermost, and all values are finite.
  void add(std::span<const float> values);

  /// How many of a channel's values were not next to zero.
  int64_t active_count(int64_t channel) const;
  std::vector<float> magnitudes() const;
  /// The range, with zero in it, that gives the least squared error of rounding and clipping together, once each
  /// channel is divided by its divisor. With no divisors, the channels stay as they are.
  Quantization best_quantization(std::span<const float> divisors = {}) const;

 private:
  void raise_top_to(int64_t top);

  /// For each channel and sign, from the largest magnitudes down. The last bin has all smaller ones, and zero.
  std::vector<int64_t> counts_;
  std::vector<float> lowest_;
  std::vector<float> highest_;
  int64_t top_ = 0;
};

}  // namespace qfuse
