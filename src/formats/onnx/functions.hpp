#pragma once

#include "formats/onnx/proto.hpp"

namespace qfuse::onnx {

/// An attribute that each node from a function gets, since a function imports an opset of its own.
inline constexpr std::string_view own_opset = "qfuse.opset";

/// Replaces each call of one of the model's functions by that function's nodes, in subgraphs too. Refuses recursion.
/// `arena` is the one that holds the model.
void inline_functions(const onnx_ModelProto* model, upb_Arena* arena);

}  // namespace qfuse::onnx
