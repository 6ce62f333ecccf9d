#pragma once

#include "base/cpu.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Over the middle axis of dense floats [planes, length, width]. A NaN is the result of every fold that meets it.
struct Reduction {
  enum class Fold : uint8_t { sum, sum_of_sizes, sum_of_squares, product, maximum, minimum };

  int64_t planes = 1;
  int64_t length = 1;
  int64_t width = 1;
  Fold fold = Fold::sum;
  /// What then happens to each result, in this order.
  float divisor = 1;
  bool root = false;

  int64_t scratch_bytes() const;
};

/// The addend, if there is one, has a float for each result, which a sum of squares subtracts from each element.
Kernel plan_reduction(const Reduction& reduction, Isa isa, int threads);

/// Where along such an axis the extreme lies, as int64. The axis is shorter than 2^31.
struct Ranking {
  int64_t planes = 1;
  int64_t length = 1;
  int64_t width = 1;
  bool smallest = false;
  /// Of several equal ones.
  bool last = false;
};

Kernel plan_ranking(const Ranking& ranking, Isa isa, int threads);

}  // namespace qfuse::kernels
