#include "quantize/histogram.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace qfuse {
namespace {

constexpr int64_t octaves = 16;
constexpr int fraction_bits = 23;
constexpr int candidates = 96;
constexpr double shrink_per_candidate = 0.96;

/// How often each value occurs.
using Counts = std::vector<std::pair<double, double>>;

double error_of(const Counts& counts, const std::array<double, 2>& range) {
  const double step = (range[1] - range[0]) / 255;
  double error = 0;
  for (const auto& [value, count] : counts) {
    const double clipped = value - std::clamp(value, range[0], range[1]);
    error += count * (clipped * clipped + std::min(value * value, step * step / 12));
  }
  return error;
}

/// Shrinks one end at a time.
std::array<double, 2> best_range(const Counts& counts, const std::array<double, 2>& whole) {
  std::array<double, 2> best = whole;
  double least = error_of(counts, best);
  for (const int side : {1, 0, 1}) {
    std::array<double, 2> trial = best;
    trial[side] = whole[side];
    for (int candidate = 0; candidate < candidates && trial[side] != 0;
         ++candidate, trial[side] *= shrink_per_candidate)
      if (const double error = error_of(counts, trial); error < least) {
        least = error;
        best = trial;
      }
  }
  return best;
}

}  // namespace

Histogram::Histogram(int64_t channels, int precision)
    : dropped_bits_(fraction_bits - precision),
      bins_(octaves << precision),
      counts_(channels * 2 * bins_),
      lowest_(channels),
      highest_(channels) {}

int64_t Histogram::grade_of(float value) const { return std::bit_cast<uint32_t>(std::abs(value)) >> dropped_bits_; }

float Histogram::value_of(int64_t channel, int64_t index) const {
  if (index % bins_ == bins_ - 1) return 0;
  const int64_t grade = top_ - index % bins_;
  const auto middle = std::bit_cast<float>(static_cast<uint32_t>((2 * grade + 1) << (dropped_bits_ - 1)));
  return std::clamp(index < bins_ ? middle : -middle, lowest_[channel], highest_[channel]);
}

void Histogram::raise_top_to(int64_t top) {
  if (top <= top_) return;
  std::vector<int64_t> moved(counts_.size());
  for (int64_t index = 0; index < std::ssize(counts_); ++index)
    moved[index - index % bins_ + std::min(index % bins_ + top - top_, bins_ - 1)] += counts_[index];
  counts_ = std::move(moved);
  top_ = top;
}

void Histogram::add(std::span<const float> values) {
  const int64_t channels = std::ssize(lowest_);
  const auto for_each = [&](const auto& visit) {
    if (channels == 1)
      for (const float value : values) visit(value, 0);
    else
      for (int64_t row = 0; row < std::ssize(values); row += channels)
        for (int64_t channel = 0; channel < channels; ++channel) visit(values[row + channel], channel);
  };
  for_each([&](float value, int64_t channel) {
    if (value < lowest_[channel] || value > highest_[channel]) [[unlikely]]
      (value < 0 ? lowest_ : highest_)[channel] = value;
  });
  raise_top_to(grade_of(std::ranges::max(magnitudes())));
  for_each([this, counts = counts_.data(), top = top_, bins = bins_](float value, int64_t channel) {
    const int64_t bin = std::min(top - grade_of(value), bins - 1);
    ++counts[(channel * 2 + (std::signbit(value) ? 1 : 0)) * bins + bin];
  });
}

int64_t Histogram::active_count(int64_t channel) const {
  const auto positive = counts_.begin() + channel * 2 * bins_;
  return std::accumulate(positive, positive + bins_ - 1, int64_t{0}) +
         std::accumulate(positive + bins_, positive + 2 * bins_ - 1, int64_t{0});
}

std::vector<float> Histogram::magnitudes() const {
  std::vector<float> magnitudes(lowest_.size());
  std::ranges::transform(lowest_, highest_, magnitudes.begin(),
                         [](float low, float high) { return std::max(-low, high); });
  return magnitudes;
}

RealRange Histogram::whole_range() const { return {std::ranges::min(lowest_), std::ranges::max(highest_)}; }

RealRange Histogram::percentile_range(double percentile) const {
  const auto total = static_cast<double>(std::accumulate(counts_.begin(), counts_.end(), int64_t{0}));
  const auto end_of = [&](int64_t first, float extreme) {
    auto spare = static_cast<int64_t>(total * (100 - percentile) / 100);
    if (spare == 0) return extreme;
    for (int64_t index = first; index < first + bins_; ++index) {
      spare -= counts_[index];
      if (spare < 0) return value_of(0, index);
    }
    return 0.0F;
  };
  // A sparse activation has nothing but zeros between its percentiles.
  const RealRange range{end_of(bins_, lowest_[0]), end_of(0, highest_[0])};
  return range.min < range.max ? range : whole_range();
}

RealRange Histogram::least_error_range(std::span<const float> divisors) const {
  std::array<double, 2> whole{};
  // Values that are within a percent of each other are pooled, to keep the search short.
  std::map<float, double> pooled;
  for (int64_t channel = 0; channel < std::ssize(lowest_); ++channel) {
    const float divisor = divisors.empty() ? 1 : divisors[channel];
    whole = {std::min<double>(whole[0], lowest_[channel] / divisor),
             std::max<double>(whole[1], highest_[channel] / divisor)};
    for (int64_t index = 0; index < 2 * bins_; ++index) {
      const int64_t count = counts_[channel * 2 * bins_ + index];
      if (count == 0 || index % bins_ == bins_ - 1) continue;
      const float value = value_of(channel, index) / divisor;
      pooled[std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0xffffU)] += static_cast<double>(count);
    }
  }

  const auto [low, high] = best_range({pooled.begin(), pooled.end()}, whole);
  return {static_cast<float>(low), static_cast<float>(high)};
}

}  // namespace qfuse
