#include "quantize/histogram.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace qfuse {
namespace {

constexpr double smallest_range = 1e-18;
constexpr int candidates = 96;
constexpr double shrink_per_candidate = 0.96;

bool is_number(float value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

}  // namespace

void Histogram::widen_to(float magnitude) {
  const int exponent = magnitude > 0 ? std::ilogb(magnitude) + 1 : exponent_;
  if (exponent <= exponent_) return;
  const int shift = std::min(exponent - exponent_, 32);
  std::vector<int64_t> merged(counts_.size());
  for (int64_t bin = 0; bin < 2 * half; ++bin) merged[half + ((bin - half) >> shift)] += counts_[bin];
  counts_ = std::move(merged);
  exponent_ = exponent;
}

void Histogram::add(std::span<const float> values) {
  for (const float value : values)
    if ((value < lowest_ || value > highest_) && is_number(value)) [[unlikely]]
      (value < 0 ? lowest_ : highest_) = value;
  widen_to(std::max(-lowest_, highest_));

  // Zeros are exact at any range. Gathering the rest first spares the counting loop an unpredictable branch.
  const double bins_per_unit = std::ldexp(static_cast<double>(half), -exponent_);
  std::array<float, 1024> kept{};
  for (size_t start = 0; start < values.size(); start += kept.size()) {
    size_t count = 0;
    for (const float value : values.subspan(start, std::min(kept.size(), values.size() - start))) {
      kept[count] = value;
      count += static_cast<size_t>(value != 0) & static_cast<size_t>(is_number(value));
    }
    for (size_t i = 0; i < count; ++i) ++counts_[static_cast<int64_t>(kept[i] * bins_per_unit + half)];
  }
}

double Histogram::error_of(double low, double high) const {
  const double width = std::ldexp(1.0 / half, exponent_);
  const double step = (high - low) / 255;
  const double rounding = step * step / 12;
  double error = 0;
  for (auto bin = static_cast<int64_t>(lowest_ / width + half); bin <= static_cast<int64_t>(highest_ / width + half);
       ++bin) {
    const double value = (static_cast<double>(bin - half) + 0.5) * width;
    const double clipped = value - std::clamp(value, low, high);
    error += static_cast<double>(counts_[bin]) * (clipped * clipped + std::min(value * value, rounding));
  }
  return error;
}

Quantization Histogram::best_quantization() const {
  std::array<double, 2> ends{lowest_, highest_};
  if (ends[1] - ends[0] < smallest_range) return {};
  double least = error_of(ends[0], ends[1]);
  for (const int side : {1, 0, 1}) {
    std::array<double, 2> trial = ends;
    trial[side] = side == 0 ? lowest_ : highest_;
    for (int candidate = 0; candidate < candidates && trial[side] != 0;
         ++candidate, trial[side] *= shrink_per_candidate)
      if (const double error = error_of(trial[0], trial[1]); error < least) {
        least = error;
        ends = trial;
      }
  }
  const double scale = (ends[1] - ends[0]) / 255;
  return {static_cast<float>(scale), static_cast<int32_t>(std::nearbyint(-ends[0] / scale))};
}

}  // namespace qfuse
