#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace qfuse {

/// The smallest of `values` that at least `share` of them do not exceed.
inline double quantile(std::vector<double> values, double share) {
  const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(values.size())));
  const auto nth = values.begin() + std::max<size_t>(rank, 1) - 1;
  std::ranges::nth_element(values, nth);
  return *nth;
}

/// Of two in the middle, the larger.
inline double median(std::vector<double> values) {
  const auto count = static_cast<double>(values.size());
  return quantile(std::move(values), 0.5 + 0.25 / count);
}

}  // namespace qfuse
