#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

/// The distribution of an activation, in constant memory. Its bins span a power of two on either side of zero and merge
/// in pairs as that grows, so the order of the samples doesn't matter. NaN and infinities are left out.
class Histogram {
 public:
  void add(std::span<const float> values);
  /// The range, with zero in it, that gives the least squared error of rounding and clipping together.
  Quantization best_quantization() const;

 private:
  void widen_to(float magnitude);
  double error_of(double low, double high) const;

  static constexpr int64_t half = 4096;
  std::vector<int64_t> counts_ = std::vector<int64_t>(2 * half);
  /// The bins span 2^exponent on either side. Anything much smaller counts as zero.
  int exponent_ = -64;
  float lowest_ = 0;
  float highest_ = 0;
};

}  // namespace qfuse
