#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.hpp"

namespace qfuse {

using ValuePairs = std::vector<std::pair<const Value*, const Value*>>;

/// The float32 values between layers, and the outputs, that stand for the same in two graphs, in the first one's order.
ValuePairs pair_values(const Graph& first, const Graph& second);

/// Its name before the quantizer divided its channels.
std::string_view original_name(const Graph& graph, const Value& value);

}  // namespace qfuse
