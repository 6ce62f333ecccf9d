#pragma once

#include <cstdint>
#include <span>

namespace qfuse {

/// The signal-to-noise ratio of a result against its reference, gathered over many tensors.
class SignalToNoise {
 public:
  /// The signal is the reference's variance: each call's mean is removed, unless it has only one element.
  void add(std::span<const float> reference, std::span<const float> result);
  /// Infinite where there is no noise; minus infinity where the result lacks a number that the reference has.
  double decibels() const;

 private:
  double signal_ = 0;
  double noise_ = 0;
};

}  // namespace qfuse
