#pragma once

#include "quantize/calibration.hpp"

namespace qfuse {

/// A copy of the graph with Q/DQ pairs on the rounded values, and dequantized int8 weights in the INT8 nodes. Its
/// values keep their ids.
Graph insert_qdq(const Graph& graph, const Selection& selection, std::span<const Rounding> roundings,
                 const ScalableValues& scalable, const Calibration& calibration, const Recipe& recipe);

}  // namespace qfuse
