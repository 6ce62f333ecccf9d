#include "quantize/noise.hpp"

#include <cmath>
#include <limits>

namespace qfuse {

void SignalToNoise::add(std::span<const float> reference, std::span<const float> result) {
  double sum = 0;
  double count = 0;
  for (const float value : reference)
    if (std::isfinite(value)) {
      sum += value;
      ++count;
    }
  const double mean = count > 1 ? sum / count : 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    // Where float has no number, as for a sample with a NaN, there is nothing to be close to.
    if (!std::isfinite(reference[i])) continue;
    const double error =
        std::isfinite(result[i]) ? double{result[i]} - reference[i] : std::numeric_limits<double>::infinity();
    signal_ += (reference[i] - mean) * (reference[i] - mean);
    noise_ += error * error;
  }
}

double SignalToNoise::decibels() const {
  return noise_ == 0 ? std::numeric_limits<double>::infinity() : 10 * std::log10(signal_ / noise_);
}

}  // namespace qfuse
