#pragma once

#include <string>

#include "base/epilogue.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// One of oneDNN's primitives, ready for one shape. Its tensors are dense, so it ignores the buffers' strides.
struct FloatKernel {
  std::string name;
  /// What it needs at `Buffers::scratch`.
  int64_t scratch_bytes = 0;
  Kernel run;
};

/// Whether a kernel of this name is one of oneDNN's scalar references.
inline bool is_reference(std::string_view name) { return name.find("ref") != std::string_view::npos; }

/// The same kernel for an operand of `count` bf16 elements, where it took floats.
FloatKernel widening(FloatKernel kernel, Rows<const std::byte> Buffers::* operand, int64_t count, int threads);

/// A kernel that writes floats, and then an epilogue of ours over them.
FloatKernel followed_by(FloatKernel kernel, const Epilogue& epilogue, int64_t rows, int64_t channels, int threads);

}  // namespace qfuse::kernels
