#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/real_range.hpp"

namespace qfuse {

/// The distribution of an activation, channel by channel, in constant memory. Bins are a fraction of an octave wide and
/// end just above the largest magnitude so far, so the order of the samples doesn't matter.
class Histogram {
 public:
  /// An octave has 2 to the power of this many bins.
  static constexpr int coarse = 3;
  static constexpr int fine = 9;

  explicit Histogram(int64_t channels = 1, int precision = coarse);

  /// The channels are innermost, and all values are finite.
  void add(std::span<const float> values);

  /// How many of a channel's values were not next to zero.
  int64_t active_count(int64_t channel) const;
  std::vector<float> magnitudes() const;

  // All ranges have zero in them.
  RealRange whole_range() const;
  /// Leaves this share of the values, in percent, below its top, and as many above its bottom. For one channel.
  RealRange percentile_range(double percentile) const;
  /// The range that gives the least squared error of rounding and clipping together, once each
  /// channel is divided by its divisor. With no divisors, the channels stay as they are.
  RealRange least_error_range(std::span<const float> divisors = {}) const;

 private:
  int64_t grade_of(float value) const;
  /// The middle of one of a channel's bins.
  float value_of(int64_t channel, int64_t index) const;
  void raise_top_to(int64_t top);

  /// What is left of a float's bits is its exponent and a few bits more.
  int dropped_bits_;
  int64_t bins_;

  /// For each channel and sign, from the largest magnitudes down. The last bin has all smaller ones, and zero.
  std::vector<int64_t> counts_;
  std::vector<float> lowest_;
  std::vector<float> highest_;
  int64_t top_ = 0;
};

}  // namespace qfuse
