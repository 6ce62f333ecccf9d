#pragma once

#include <cstdint>
#include <span>

namespace qfuse {

/// The signal-to-noise ratio of a result against its reference, gathered over many tensors.
class SignalToNoise {
 public:
  /// The signal is the reference's variance: within each call, or across the calls that bring a single number.
  void add(std::span<const float> reference, std::span<const float> result);
  /// Infinite where there is no noise; minus infinity where the result lacks a number that the reference has.
  double decibels() const;
  /// How many finite numbers the reference had. Without any, `decibels` says nothing.
  int64_t compared() const { return compared_; }

 private:
  double signal_ = 0;
  double noise_ = 0;
  int64_t compared_ = 0;
  int64_t singles_ = 0;
  double mean_of_singles_ = 0;
};

}  // namespace qfuse
