#pragma once

#include <string_view>
#include <vector>

#include "formats/onnx/proto.hpp"

namespace qfuse::onnx {

std::vector<const onnx_GraphProto*> subgraphs_of(const onnx_NodeProto* node);

/// The names from outside that a node's subgraphs use, each once, in the order of first use.
std::vector<std::string_view> captured_names(const onnx_NodeProto* node);

/// The positions of the nodes in an order in which they can run: the file's own, if that is one. Refuses a cycle.
std::vector<size_t> running_order(std::span<const onnx_NodeProto* const> nodes);

}  // namespace qfuse::onnx
