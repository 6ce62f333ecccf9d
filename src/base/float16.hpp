#pragma once

#include "base/tensor.hpp"

namespace qfuse {

constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// float16 or bfloat16 as float32, which is exact. Any other tensor comes back as it is.
Tensor widened(const Tensor& tensor);

/// float32 as the nearest float16 or bfloat16, halves to even.
Tensor narrowed(const Tensor& floats, DType dtype);

}  // namespace qfuse
