#pragma once

#include "base/cpu.hpp"
#include "base/resize_taps.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Resizes float images [planes, height, width, channels]. Every output position has a tap at least, and a row has
/// fewer than 2^31 elements.
struct Resampling {
  int64_t planes = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;
  /// One for each of the output's rows and columns.
  std::vector<ResizeTaps> y{};
  std::vector<ResizeTaps> x{};
};

/// The input is dense. The output's stride is that between its pixels.
Kernel plan_resampling(const Resampling& resampling, Isa isa, int threads);

}  // namespace qfuse::kernels
