#pragma once

#include <cstdint>

#include "base/tensor.hpp"

namespace qfuse::ops {

/// ONNX's number for an element type, as in files and in attributes such as Cast's `to`.
int64_t onnx_code(DType dtype);
/// Refuses, by name, the types that we do not have.
DType dtype_from_onnx(int64_t code);

constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }

/// As Cast converts it. A tensor of that type comes back as it is.
Tensor converted(const Tensor& tensor, DType dtype);

/// The same bytes, as another type of their size. `tensor` must outlive the result.
template <class T>
Tensor bits_as(const Tensor& tensor) {
  return Tensor::borrow(dtype_of<T>, tensor.shape(), tensor.data());
}

}  // namespace qfuse::ops
