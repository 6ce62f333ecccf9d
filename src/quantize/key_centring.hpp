#pragma once

#include "quantize/calibration.hpp"

namespace qfuse {

/// What all keys have in common moves all of a query's scores alike, which a softmax ignores, but it takes up levels.
/// This takes each channel's mean out of the layers that make the keys of INT8 attention, in a copy of their graph.
void centre_keys(Graph& graph, std::span<const Multiplication> layers, const Calibration& calibration);

}  // namespace qfuse
