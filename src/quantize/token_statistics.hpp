#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/real_range.hpp"
#include "quantize/reservoir.hpp"

namespace qfuse {

/// What a value that gets a scale for each token looks like, channel by channel, in constant memory.
class TokenStatistics {
 public:
  explicit TokenStatistics(int64_t channels);

  /// One sample. The channels are innermost, and all values are finite.
  void add(std::span<const float> values);

  std::vector<double> means() const;
  /// Each channel's root mean square distance from its centre.
  std::vector<double> spreads(std::span<const double> centres) const;
  /// The same with fourth powers, which shows the tails.
  std::vector<double> reaches(std::span<const double> centres) const;
  const std::vector<float>& magnitudes() const { return magnitudes_; }
  RealRange whole_range() const { return range_; }
  /// A few of all.
  const std::vector<std::vector<float>>& tokens() const { return tokens_.items(); }

 private:
  /// The mean of a channel's values to the power of 1 to 4.
  double moment(size_t power, size_t channel) const;

  std::array<std::vector<double>, 4> sums_;
  std::vector<float> magnitudes_;
  RealRange range_;
  Reservoir<std::vector<float>> tokens_;
};

}  // namespace qfuse
