#pragma once

#include "base/layout.hpp"
#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// One operand of a product, in one run. Its last byte is followed by `read_slack`.
struct Factor {
  /// Its first element.
  const uint8_t* data = nullptr;
  Quantization meaning{};
};

/// The output is dense and row-major.
using ProductKernel = std::function<void(const Factor& a, const Factor& b, std::byte* output)>;

/// Whether a product can read a stack of matrices as it lies: by dense rows or by dense columns.
bool suits_product(const Layout& matrices);

/// Multiplies two stacks of matrices of bytes, whose leading axes have the same sizes. The epilogue gets the exact sum
/// times the product of the scales, and has no addend.
ProductKernel plan_int8_product(const Layout& a, const Layout& b, Epilogue epilogue, Isa isa, int threads);

}  // namespace qfuse::kernels
