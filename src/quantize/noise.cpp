#include "quantize/noise.hpp"

#include <cmath>
#include <limits>

namespace qfuse {

void SignalToNoise::add(std::span<const float> reference, std::span<const float> result) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (reference.size() != result.size()) {
    noise_ = infinity;
    compared_ += std::ssize(reference);
    return;
  }
  double sum = 0;
  int64_t count = 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    // Where float has no number, as under a mask, there is nothing to be close to.
    if (!std::isfinite(reference[i])) continue;
    const double error = std::isfinite(result[i]) ? double{result[i]} - reference[i] : infinity;
    noise_ += error * error;
    sum += reference[i];
    ++count;
  }
  compared_ += count;
  if (count == 1) {
    const double deviation = sum - mean_of_singles_;
    mean_of_singles_ += deviation / static_cast<double>(++singles_);
    signal_ += deviation * (sum - mean_of_singles_);
  } else if (count > 1) {
    const double mean = sum / static_cast<double>(count);
    for (const float value : reference)
      if (std::isfinite(value)) signal_ += (value - mean) * (value - mean);
  }
}

double SignalToNoise::decibels() const {
  if (noise_ == 0) return std::numeric_limits<double>::infinity();
  // One number has no variance, so it is measured against its size.
  return 10 * std::log10((compared_ == 1 ? mean_of_singles_ * mean_of_singles_ : signal_) / noise_);
}

}  // namespace qfuse
