#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

namespace qfuse {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

template <class Work>
double seconds_of(const Work& work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

/// The smallest of `values` that at least `share` of them do not exceed.
inline double quantile(std::vector<double> values, double share) {
  const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(values.size())));
  const auto nth = values.begin() + std::max<size_t>(rank, 1) - 1;
  std::ranges::nth_element(values, nth);
  return *nth;
}

}  // namespace qfuse
