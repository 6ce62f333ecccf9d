#pragma once

#include "base/arithmetic.hpp"
#include "base/cpu.hpp"
#include "base/epilogue.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Results that wait for their epilogue. Element x stands for (x - meaning.zero_point) * meaning.scale.
struct Block {
  /// The first of them, as float, int32 or uint8.
  const void* data = nullptr;
  DType dtype = DType::i32;
  int64_t stride = 0;
  Quantization meaning{};
  /// Where they belong in the output.
  Range rows{};
  Range channels{};
};

using FinishBlock = void (*)(const Epilogue& epilogue, const Block& block, const Buffers& buffers);

/// The one function that runs any epilogue.
FinishBlock finish_block_for(Isa isa);

}  // namespace qfuse::kernels
