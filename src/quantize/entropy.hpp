#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qfuse {

/// The magnitudes of an activation in equal bins. Their width is a power of two, and doubles as larger values come, so
/// memory is constant and the order of the samples doesn't matter. Zeros are not counted: they are never rounded.
class EvenHistogram {
 public:
  /// All values are finite.
  void add(std::span<const float> values);

  /// The magnitude to clip at, such that rounding what is left to this many levels changes the distribution the least,
  /// by Kullback-Leibler divergence. 0 if all values were.
  float least_divergent_limit(int64_t levels) const;

 private:
  std::vector<int64_t> counts_;
  /// The bins are 2^exponent wide.
  int exponent_ = -100;
};

}  // namespace qfuse
