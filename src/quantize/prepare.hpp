#pragma once

#include "graph/graph.hpp"

namespace qfuse {

/// The graph that is quantized: the same function in ONNX's own operators, with constants folded, and with batch norms,
/// scales and biases folded into the weights before those are rounded.
Graph prepare(const Graph& graph);

}  // namespace qfuse
