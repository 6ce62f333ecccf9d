#pragma once

#include "base/tensor.hpp"
#include "formats/onnx/proto.hpp"

namespace qfuse::onnx {

/// Copies the elements into aligned memory, once it is sure that the file holds as many as the shape says.
Tensor read_tensor(const onnx_TensorProto* proto);

}  // namespace qfuse::onnx
