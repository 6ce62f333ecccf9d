#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// The version of ONNX's operator set that the IR's operators follow.
inline constexpr int64_t opset = 21;

/// Whether one of ONNX's operators has this name and is among ours.
bool is_registered(std::string_view name);
/// Whether `op` is one of ONNX's operators, and not one that a pass made.
bool is_registered(const Op& op);

/// Refuses an unknown name, and an attribute that is unknown, mistyped, or required and missing.
Op make_op(std::string_view name, std::span<const Attribute> attributes);

}  // namespace qfuse::ops
