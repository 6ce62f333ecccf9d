#pragma once

#include "base/cpu.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Over the middle axis of dense floats [planes, length, width].
struct Softmax {
  int64_t planes = 1;
  int64_t length = 1;
  int64_t width = 1;
  bool logarithm = false;
};

Kernel plan_softmax(const Softmax& softmax, Isa isa, int threads);

}  // namespace qfuse::kernels
