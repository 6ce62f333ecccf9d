#pragma once

#include "quantize/calibration.hpp"

namespace qfuse {

/// A copy of the graph with Q/DQ pairs on the rounded values, and dequantized int8 weights in the INT8 layers. Its
/// values keep their ids.
Graph insert_qdq(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
                 const std::map<const Value*, ScalableValue>& scalable, const Calibration& calibration);

}  // namespace qfuse
