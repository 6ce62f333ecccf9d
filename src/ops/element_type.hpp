#pragma once

#include <cstdint>

#include "base/dtype.hpp"

namespace qfuse::ops {

/// ONNX's number for an element type, as in files and in attributes such as Cast's `to`.
int64_t onnx_code(DType dtype);
/// Refuses, by name, the types that we do not have.
DType dtype_from_onnx(int64_t code);

}  // namespace qfuse::ops
