#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/proto.hpp"

namespace qfuse::onnx {

std::vector<const onnx_GraphProto*> subgraphs_of(const onnx_NodeProto* node);

/// The names from outside that a node's subgraphs use, each once, in the order of first use.
std::vector<std::string_view> captured_names(const onnx_NodeProto* node);

/// The part of a graph that is read.
struct Selection {
  std::vector<const onnx_ValueInfoProto*> inputs{};
  /// The nodes' positions, in an order in which they can run.
  std::vector<size_t> nodes{};
  std::vector<std::string_view> outputs{};
};

/// What the named values need, or without names the whole graph. Refuses an unknown name and a cycle.
Selection select_part(const onnx_GraphProto* graph, std::span<const std::string> outputs = {});

}  // namespace qfuse::onnx
