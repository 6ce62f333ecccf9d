#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// An epilogue on its own: quantize, requantize, dequantize, an activation, an add, or a chain of them.
struct Pointwise {
  /// Of the input: float, int32 or uint8.
  DType dtype = DType::f32;
  Quantization meaning{};
  Epilogue epilogue{};
};

Kernel plan_pointwise(const Pointwise& pointwise, int64_t rows, int64_t channels, Isa isa, int threads);

inline constexpr int64_t max_interleaved_planes = 4;

/// Reads images of 2 to 4 dense planes, and writes dense channels-last bytes: a photo's way into its first layer. The
/// epilogue has no addend and no values per channel.
Kernel plan_interleaving_pointwise(const Pointwise& pointwise, int64_t images, int64_t planes, int64_t pixels, Isa isa,
                                   int threads);

}  // namespace qfuse::kernels
