#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/graph.hpp"

namespace qfuse {

/// Translates a serialized model of any supported opset into the IR. The graph keeps no pointer into `bytes`.
/// With `outputs` it ends at those values, and has only the nodes and inputs that they need.
Graph read_onnx(std::span<const std::byte> bytes, std::span<const std::string> outputs = {});

/// Serializes a graph of ONNX's own operators at the IR's opset. The same graph always gives the same bytes.
std::string write_onnx(const Graph& graph);

}  // namespace qfuse
