#pragma once

#include "base/strided.hpp"
#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// An epilogue on its own: quantize, requantize, dequantize, an activation, an add, or a chain of them.
struct Pointwise {
  /// Of the input: float, bfloat16, int32 or uint8.
  DType dtype = DType::f32;
  Quantization meaning{};
  Epilogue epilogue{};
};

/// A tensor as a stack of matrices with dense rows, along which an operand may also repeat one element.
struct Walk {
  /// The places in the strides and offsets below.
  static constexpr size_t output = 0, input = 1, addend = 2, channel = 3;

  StridedLoop<4> matrices{{}};
  StridedLoop<4>::Axis rows{};
  StridedLoop<4>::Axis columns{.strides = {1, 1, 1, 1}};

  /// The layouts have the output's shape. The last one leads to each element's channel. Their offsets are left out.
  static Walk over(std::array<Layout, 4> layouts);
};

/// Makes longer rows of dense ones that have a few channels each, by repeating the constants, so that vectors are full.
void join_short_rows(Pointwise& pointwise, Walk& walk);

/// `Buffers` give the strides between the rows.
Kernel plan_pointwise(const Pointwise& pointwise, const Walk& walk, Isa isa, int threads);

/// For one matrix, with the channels as its columns.
Kernel plan_pointwise(const Pointwise& pointwise, int64_t rows, int64_t channels, Isa isa, int threads);

inline constexpr int64_t max_interleaved_planes = 4;

/// Reads images of 2 to 4 dense planes, and writes dense channels-last bytes: a photo's way into its first layer. The
/// epilogue has no addend, and its channels are the planes.
Kernel plan_interleaving_pointwise(const Pointwise& pointwise, int64_t images, int64_t planes, int64_t pixels, Isa isa,
                                   int threads);

}  // namespace qfuse::kernels
