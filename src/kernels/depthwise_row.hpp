#pragma once

#include <cstdint>

#include "base/cpu.hpp"
#include "base/window_axis.hpp"
#include "kernels/requantizer.hpp"

namespace qfuse::kernels {

/// One row of a depthwise convolution's output, or a part of one.
struct DepthwiseRow {
  /// For each row of the window, its input row, or `padding`.
  const uint8_t* const* inputs = nullptr;
  int64_t height = 0;
  int64_t input_stride = 0;
  WindowAxis x{};
  /// The input's zero point: a vector's worth, and a whole row if one of `inputs` is padding.
  const uint8_t* padding = nullptr;
  /// [block][x][group of rows][lane], each a lane's taps.
  const int32_t* weights = nullptr;
  const int32_t* start = nullptr;
  /// Takes no addend.
  Sink sink{};
};

/// A last block that would be half empty holds its channels twice, for two pixels.
constexpr bool is_twin_block(int64_t block, int64_t channels) { return block == 64 && channels <= block / 2; }

/// The kernel interleaves the window's rows, so that one dot product does `taps` taps of a channel. That spreads a
/// block of channels over `taps` vectors in an order that the requantizer's packs happen to undo.
///
/// Taps past the last row meet zero weights, except that in words a lone last row pairs up with its own previous
/// column: the last column takes the one before it, the third from last the fourth, and so on. Words also have room for
/// a fixed-point multiplier, so their weights and starts come with it multiplied in.
struct DepthwiseKernel {
  int64_t lanes = 0;
  /// 4 bytes in a lane, or 2 words.
  int64_t taps = 0;
  void (*convolve)(const DepthwiseRow&) = nullptr;

  int64_t block() const { return lanes * taps; }
  int64_t channel_of(int64_t lane, int64_t channels) const {
    const int64_t vector = lane % block() / lanes;
    const int64_t first = lane / block() * block();
    const int64_t own = (lane % lanes / 4 * taps + vector) * 4 + lane % 4;
    return first + (is_twin_block(block(), channels - first) ? own % (block() / 2) : own);
  }
};

/// `wide` weights don't fit a byte.
DepthwiseKernel depthwise_kernel(Isa isa, bool wide);

}  // namespace qfuse::kernels
