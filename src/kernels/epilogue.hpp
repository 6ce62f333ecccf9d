#pragma once

#include "base/arithmetic.hpp"
#include "base/cpu.hpp"
#include "base/epilogue.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// How a block's operands broadcast. By default none does, and the epilogue's constants run along the columns.
struct Spread {
  /// Whether the operand has one element for a whole row.
  bool input = false;
  bool addend = false;
  /// The constants of an output element are at first_channel + row * channels_per_row + column * channels_per_column.
  int64_t first_channel = 0;
  int64_t channels_per_row = 0;
  /// 0 or 1.
  int64_t channels_per_column = 1;
};

/// Results that wait for their epilogue. Element x stands for (x - meaning.zero_point) * meaning.scale.
struct Block {
  /// The first of them, as float, bfloat16, int32 or uint8.
  const void* data = nullptr;
  DType dtype = DType::i32;
  int64_t stride = 0;
  Quantization meaning{};
  /// Where they belong in the output.
  Range rows{};
  Range channels{};
  Spread spread{};
};

using FinishBlock = void (*)(const Epilogue& epilogue, const Block& block, const Buffers& buffers);

/// The one function that runs any epilogue.
FinishBlock finish_block_for(Isa isa);

}  // namespace qfuse::kernels
