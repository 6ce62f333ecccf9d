#pragma once

#include "formats/onnx/dependencies.hpp"
#include "graph/graph.hpp"

namespace qfuse::onnx {

/// Translates a part of a model's main graph, all of whose operators are supported.
Graph read_graph(const onnx_GraphProto* proto, const Selection& part, int64_t opset);

}  // namespace qfuse::onnx
