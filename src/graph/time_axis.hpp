#pragma once

#include "graph/graph.hpp"

namespace qfuse {

/// Whether a recurrent layer steps along the dynamic first axis of `input`, which then is no batch.
bool is_time_first(const Graph& graph, const Value& input);

}  // namespace qfuse
