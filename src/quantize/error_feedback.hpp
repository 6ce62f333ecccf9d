#pragma once

#include <span>
#include <vector>

#include "quantize/moments.hpp"

namespace qfuse {

/// Error-compensating rounding (GPTQ; Frantar et al. 2022) of the weights that one block of inputs meets.
///
/// Weight errors e add e'He to the output's squared error, where H holds the inputs' covariances. With H = L D L' and L
/// unit lower triangular, that is the sum of D[j] * (e[j] + sum over i > j of L[i][j] * e[i])^2. So weights are rounded
/// from the last to the first, each toward the value that cancels its own term.
class ErrorFeedback {
 public:
  /// `centred` leaves the mean out, for a layer whose bias makes up for it.
  ErrorFeedback(const InputMoments::Block& block, int64_t windows, bool centred);

  /// Calls `round(element, correction)` for each element of the block. That rounds the weight plus the correction, and
  /// returns the weight minus the result.
  template <class Round>
  void apply(const Round& round) const {
    const auto size = std::ssize(order_);
    std::vector<float> corrections(size);
    for (int64_t i = size - 1; i >= 0; --i) {
      const float error = round(order_[i], corrections[i]);
      if (lower_.empty()) continue;
      const float* row = &lower_[i * size];
      for (int64_t j = 0; j < i; ++j) corrections[j] += row[j] * error;
    }
  }

 private:
  /// The inputs that vary most come last, so that all the others can make up for their weights.
  std::vector<int64_t> order_;
  /// L. Empty where the covariances are unknown or unusable.
  std::vector<float> lower_;
};

}  // namespace qfuse
