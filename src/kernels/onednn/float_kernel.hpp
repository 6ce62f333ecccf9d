#pragma once

#include <string>

#include "base/epilogue.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// A kernel that is ready for one shape. oneDNN's, and those that the functions below make, take only dense tensors.
struct FloatKernel {
  std::string name;
  /// What it needs at `Buffers::scratch`.
  int64_t scratch_bytes = 0;
  Kernel run;
};

/// The same kernel for an operand of `count` bf16 elements, where it took floats.
FloatKernel widening(FloatKernel kernel, Rows<const std::byte> Buffers::* operand, int64_t count, int threads);

/// A kernel that writes floats, and then an epilogue of ours over them.
FloatKernel followed_by(FloatKernel kernel, const Epilogue& epilogue, int64_t rows, int64_t channels, int threads);

}  // namespace qfuse::kernels
