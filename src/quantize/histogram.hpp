#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "quantize/clipping.hpp"

namespace qfuse {

/// One channel of an activation.
struct ChannelSummary {
  /// The one with the least error, if the channel had levels of its own.
  RealRange range;
  double variance = 0;
  /// How many of its values were not next to zero, and their share of all.
  int64_t active_count = 0;
  double active_share = 0;
};

/// The distribution of an activation, channel by channel, in constant memory. Bins are a fraction of an octave wide and
/// end just above the largest magnitude so far, so the order of the samples doesn't matter.
class Histogram {
 public:
  /// An octave has 2 to the power of this many bins.
  static constexpr int coarse = 3;
  static constexpr int fine = 9;

  explicit Histogram(int64_t channels = 1, int precision = coarse);

  /// One sample. The channels are innermost, and all values are finite.
  void add(std::span<const float> values);

  int64_t channels() const { return std::ssize(peaks_[0]); }
  ChannelSummary summary_of(int64_t channel) const;
  std::vector<float> magnitudes() const;

  // All ranges have zero in them.
  RealRange whole_range() const { return {0 - whole_peaks_[1].largest, whole_peaks_[0].largest}; }
  /// Leaves this share of the values, in percent, below its top, and as many above its bottom. For one channel.
  RealRange percentile_range(double percentile) const;
  /// The range that gives the least squared error of rounding and clipping together, once each channel is divided by
  /// its divisor. Each channel's error counts by its importance. Either list may be empty, for all ones.
  RealRange least_error_range(std::span<const float> divisors = {}, std::span<const double> importance = {}) const;

 private:
  /// The samples' largest magnitudes on one side of zero.
  struct Peak {
    float largest = 0;
    double sum = 0;
    /// How many samples reached the largest. More than one shows a bound, such as a clamp's or a pixel's.
    int64_t times = 0;

    void add(float magnitude);
    /// What is e to the `rarity` times less likely than a new record.
    double beyond(double rarity, int64_t samples) const;
  };

  int64_t grade_of(float value) const;
  /// The middle of one of a channel's bins.
  float value_of(int64_t channel, int64_t index) const;
  void raise_top_to(int64_t top);
  /// The values that the channel had, and those beyond them that as many samples again would bring. Returns the range
  /// of both.
  RealRange collect(int64_t channel, std::vector<Mass>& masses) const;

  /// What is left of a float's bits is its exponent and a few bits more.
  int dropped_bits_;
  int64_t bins_;

  /// For each channel and sign, from the largest magnitudes down. The last bin has all smaller ones, and zero.
  std::vector<int64_t> counts_;
  /// Above zero, and below.
  std::array<std::vector<Peak>, 2> peaks_;
  std::array<Peak, 2> whole_peaks_{};
  int64_t top_ = 0;
  int64_t samples_ = 0;
  int64_t rows_ = 0;
};

}  // namespace qfuse
