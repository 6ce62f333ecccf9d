#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

struct Pooling {
  Geometry geometry;
  int64_t channels = 0;
  /// Of the input: float, bfloat16 or uint8.
  DType dtype = DType::f32;
};

/// The output has the input's type.
Kernel plan_max_pool(const Pooling& pooling, Isa isa, int threads);

/// The floats of a whole image, given as one row under one window, are first added up in runs of this many pixels.
inline constexpr int64_t pixels_per_run = 64;

/// Sums in the order of the taps, bytes as integers. The epilogue gets (sum - taps * zero_point) * (scale / divisor).
Kernel plan_average_pool(const Pooling& pooling, bool counts_padding, Quantization input, Epilogue epilogue, Isa isa,
                         int threads);

}  // namespace qfuse::kernels
