#pragma once

#include "formats/onnx/proto.hpp"
#include "graph/graph.hpp"

namespace qfuse::onnx {

/// Translates a model's main graph, all of whose operators are supported.
Graph read_graph(const onnx_GraphProto* proto, int64_t opset);

}  // namespace qfuse::onnx
