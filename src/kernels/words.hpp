#pragma once

#include <cstdint>

#include "base/cpu.hpp"

namespace qfuse::kernels {

/// The rows of a product's left operand, or the columns of its right one. One of the two strides is 1.
struct Lines {
  const uint8_t* data = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
  /// The bytes in a line, and the distance between them.
  int64_t depth = 0;
  int64_t depth_stride = 0;
  int32_t zero_point = 0;
};

/// Lays bytes out for the tile of `word_gemm_kernel`: as pairs of words, less their zero point. It reads a little past
/// them, and a line takes up a multiple of `pairs_at_once`.
struct WordPacker {
  static constexpr int64_t pairs_at_once = 16;

  /// Writes [line][`pairs`], for lines whose bytes are neighbours. A lone last word is paired with zero.
  void (*by_line)(const Lines& lines, int64_t pairs, int32_t* to) = nullptr;
  /// Writes [pair][`width`], which is whole vectors. A lone last word is paired with zero if the lines are neighbours.
  void (*by_pair)(const Lines& lines, int64_t width, int32_t* to) = nullptr;
};

WordPacker word_packer(Isa isa);

}  // namespace qfuse::kernels
