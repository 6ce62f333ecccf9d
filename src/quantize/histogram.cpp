#include "quantize/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

namespace qfuse {
namespace {

constexpr int64_t octaves = 16;
constexpr int fraction_bits = 23;
constexpr int64_t counted_rows = 1024;
constexpr int tail_points = 8;
constexpr double bound_rarity = 0.5;
/// A sample that breaks a record does so with a few neighbouring pixels.
constexpr double values_per_record = 1;

}  // namespace

void Histogram::Peak::add(float magnitude) {
  times = magnitude > largest ? 1 : times + (magnitude == largest ? 1 : 0);
  largest = std::max(largest, magnitude);
  sum += magnitude;
}

/// On a tail that falls as a power, the largest of n samples is n to some exponent times their mean.
double Histogram::Peak::beyond(double rarity, int64_t samples) const {
  if (largest == 0 || samples < 2) return largest;
  const auto count = static_cast<double>(samples);
  const double exponent = std::log(largest * count / sum) / std::log(count);
  return std::min<double>(largest * std::exp(exponent * rarity), std::numeric_limits<float>::max());
}

Histogram::Histogram(int64_t channels, int precision)
    : dropped_bits_(fraction_bits - precision),
      bins_(octaves << precision),
      counts_(channels * 2 * bins_),
      peaks_{std::vector<Peak>(channels), std::vector<Peak>(channels)} {}

int64_t Histogram::grade_of(float value) const { return std::bit_cast<uint32_t>(std::abs(value)) >> dropped_bits_; }

float Histogram::value_of(int64_t channel, int64_t index) const {
  if (index % bins_ == bins_ - 1) return 0;
  const int64_t grade = top_ - index % bins_;
  const auto middle = std::bit_cast<float>(static_cast<uint32_t>((2 * grade + 1) << (dropped_bits_ - 1)));
  const float magnitude = std::min(middle, peaks_[index / bins_][channel].largest);
  return index < bins_ ? magnitude : -magnitude;
}

void Histogram::raise_top_to(int64_t top) {
  if (top <= top_) return;
  const int64_t shift = std::min(top - top_, bins_ - 1);
  for (auto side = counts_.begin(); side != counts_.end(); side += bins_) {
    const auto last = side + bins_ - 1;
    *last += std::reduce(last - shift, last);
    std::copy_backward(side, last - shift, last);
    std::fill_n(side, shift, 0);
  }
  top_ = top;
}

void Histogram::add(std::span<const float> values) {
  const int64_t width = channels();
  std::vector<float> lowest(width);
  std::vector<float> highest(width);
  for (int64_t row = 0; row < std::ssize(values); row += width)
    for (int64_t channel = 0; channel < width; ++channel) {
      lowest[channel] = std::min(lowest[channel], values[row + channel]);
      highest[channel] = std::max(highest[channel], values[row + channel]);
    }
  for (int64_t channel = 0; channel < width; ++channel) {
    peaks_[0][channel].add(highest[channel]);
    peaks_[1][channel].add(-lowest[channel]);
  }
  whole_peaks_[0].add(std::ranges::max(highest));
  whole_peaks_[1].add(-std::ranges::min(lowest));
  raise_top_to(grade_of(std::max(whole_peaks_[0].largest, whole_peaks_[1].largest)));
  ++samples_;

  const int64_t rows = std::ssize(values) / width;
  // The peaks stand for the tails, so a few rows show the rest. An odd spacing seldom keeps to the same columns.
  const int64_t spacing = width > 1 ? (rows / counted_rows) | 1 : 1;
  int64_t* counts = counts_.data();
  for (int64_t row = spacing / 2, top = top_, bins = bins_; row < rows; row += spacing, rows_ += spacing)
    for (int64_t channel = 0; channel < width; ++channel) {
      const float value = values[row * width + channel];
      counts[(channel * 2 + (std::signbit(value) ? 1 : 0)) * bins + std::min(top - grade_of(value), bins - 1)] +=
          spacing;
    }
}

RealRange Histogram::collect(int64_t channel, std::vector<Mass>& masses) const {
  masses.clear();
  for (int64_t index = 0; index < 2 * bins_; ++index)
    if (const int64_t count = counts_[channel * 2 * bins_ + index]; count > 0 && index % bins_ != bins_ - 1)
      masses.push_back({value_of(channel, index), static_cast<double>(count)});

  // As many samples again break the channel's record about once. No channel is expected to pass the whole tensor.
  const auto extend = [&](int side) {
    const Peak& peak = peaks_[side][channel];
    const Peak& whole = whole_peaks_[side];
    const double bound = whole.times > 1 ? whole.largest : whole.beyond(bound_rarity, samples_);
    const double sign = side == 0 ? 1 : -1;
    for (int rarity = 0; rarity < tail_points && peak.largest > 0; ++rarity)
      masses.push_back({sign * std::min(peak.beyond(rarity + 0.5, samples_), bound),
                        values_per_record * (std::exp(-rarity) - std::exp(-rarity - 1))});
    return peak.largest > 0 ? static_cast<float>(masses.back().value) : 0;
  };
  return {extend(1), extend(0)};
}

ChannelSummary Histogram::summary_of(int64_t channel) const {
  const auto rows = static_cast<double>(std::max<int64_t>(rows_, 1));
  std::vector<Mass> masses;
  const RealRange reach = collect(channel, masses);
  ChannelSummary summary{qfuse::least_error_range(masses, reach)};
  double mean = 0;
  for (int64_t index = 0; index < 2 * bins_; ++index) {
    const int64_t count = counts_[channel * 2 * bins_ + index];
    const double value = value_of(channel, index);
    summary.active_count += value != 0 ? count : 0;
    mean += value * static_cast<double>(count) / rows;
    summary.variance += value * value * static_cast<double>(count) / rows;
  }
  summary.variance = std::max(summary.variance - mean * mean, 0.0);
  summary.active_share = static_cast<double>(summary.active_count) / rows;
  return summary;
}

std::vector<float> Histogram::magnitudes() const {
  std::vector<float> magnitudes(channels());
  std::ranges::transform(peaks_[0], peaks_[1], magnitudes.begin(),
                         [](const Peak& above, const Peak& below) { return std::max(above.largest, below.largest); });
  return magnitudes;
}

RealRange Histogram::percentile_range(double percentile) const {
  const auto end_of = [&](int64_t first, float extreme) {
    auto spare = static_cast<int64_t>(static_cast<double>(rows_) * (100 - percentile) / 100);
    if (spare == 0) return extreme;
    for (int64_t index = first; index < first + bins_; ++index) {
      spare -= counts_[index];
      if (spare < 0) return value_of(0, index);
    }
    return 0.0F;
  };
  // A sparse activation has nothing but zeros between its percentiles.
  const RealRange whole = whole_range();
  const RealRange range{end_of(bins_, whole.min), end_of(0, whole.max)};
  return range.min < range.max ? range : whole;
}

RealRange Histogram::least_error_range(std::span<const float> divisors, std::span<const double> importance) const {
  RealRange whole;
  // Values that are within a percent of each other are pooled, to keep the search short.
  std::map<float, double> pooled;
  std::vector<Mass> masses;
  for (int64_t channel = 0; channel < channels(); ++channel) {
    const float divisor = divisors.empty() ? 1 : divisors[channel];
    const double factor = double{divisor} * divisor * (importance.empty() ? 1 : importance[channel]);
    const RealRange reach = collect(channel, masses);
    whole = {std::min(whole.min, reach.min / divisor), std::max(whole.max, reach.max / divisor)};
    for (const auto& [value, count] : masses)
      pooled[std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value / divisor)) & ~0xffffU)] +=
          count * factor;
  }
  masses.clear();
  for (const auto& [value, weight] : pooled) masses.push_back({value, weight});
  return qfuse::least_error_range(masses, whole);
}

}  // namespace qfuse
