#include "quantize/entropy.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/arithmetic.hpp"

namespace qfuse {
namespace {

/// The largest value lies in the upper half of the bins.
constexpr int bin_bits = 12;
constexpr int64_t bins = 1 << bin_bits;

double times_log(double count) { return count > 0 ? count * std::log(count) : 0; }

/// Running totals, so that a candidate costs as much as it has levels, not bins.
struct Totals {
  std::vector<double> count{0};
  std::vector<double> filled{0};
  std::vector<double> count_times_log{0};

  explicit Totals(std::span<const int64_t> counts) {
    for (const int64_t in_bin : counts) {
      count.push_back(count.back() + static_cast<double>(in_bin));
      filled.push_back(filled.back() + (in_bin > 0 ? 1 : 0));
      count_times_log.push_back(count_times_log.back() + times_log(static_cast<double>(in_bin)));
    }
  }

  /// The sum of p * log(p / q), where p is the first `kept` bins with all larger values in the last of them, and q
  /// spreads each level's own values evenly over its filled bins.
  double divergence(int64_t kept, int64_t levels) const {
    // What an empty level is taken to hold, so that clipping into one is bad but not infinitely so.
    constexpr double least_count = 1e-4;
    const double clipped = count.back() - count[kept];
    double sum = count_times_log[kept - 1] + times_log(count.back() - count[kept - 1]);
    for (int64_t level = 0; level < levels; ++level) {
      const auto [begin, end] = split_evenly(kept, levels, level);
      const double own = count[end] - count[begin];
      const double filled_bins = end == kept ? filled[end - 1] - filled[begin] + 1 : filled[end] - filled[begin];
      const double spread = own > 0 ? own / filled_bins : least_count;
      sum -= (end == kept ? own + clipped : own) * std::log(spread);
    }
    return sum;
  }
};

}  // namespace

void EvenHistogram::add(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  if (largest == 0) return;
  counts_.resize(bins);
  if (const int exponent = std::ilogb(largest) + 1 - bin_bits; exponent > exponent_) {
    std::vector<int64_t> merged(bins);
    for (int64_t bin = 0; bin < bins; ++bin) merged[bin >> std::min(exponent - exponent_, bin_bits)] += counts_[bin];
    counts_ = std::move(merged);
    exponent_ = exponent;
  }
  const double per_unit = std::ldexp(1.0, -exponent_);
  for (const float value : values) counts_[static_cast<int64_t>(std::abs(value) * per_unit)] += value != 0 ? 1 : 0;
}

float EvenHistogram::least_divergent_limit(int64_t levels) const {
  int64_t used = std::ssize(counts_);
  while (used > 0 && counts_[used - 1] == 0) --used;
  const Totals totals(counts_);
  int64_t best = used;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t kept = levels; kept <= used; ++kept)
    if (const double divergence = totals.divergence(kept, levels); divergence < least) {
      least = divergence;
      best = kept;
    }
  return std::ldexp(static_cast<float>(best), exponent_);
}

}  // namespace qfuse
