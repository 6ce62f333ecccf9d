#pragma once

#include "graph/graph.hpp"

namespace qfuse::ops {

/// The opset that a file with this node must declare. That is the IR's own, except for the few operators that came
/// later and are no formula of earlier ones.
int64_t opset_needed(const Node& node);

}  // namespace qfuse::ops
