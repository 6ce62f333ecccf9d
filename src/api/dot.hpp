#pragma once

#include <span>
#include <string>

#include "graph/graph.hpp"
#include "runtime/step_info.hpp"

namespace qfuse {

/// The graph in Graphviz's language, with a box around the nodes of each step.
std::string to_dot(const Graph& graph, std::span<const StepInfo> steps);

}  // namespace qfuse
