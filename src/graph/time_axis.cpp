#include "graph/time_axis.hpp"

#include <algorithm>

#include "ops/recurrent.hpp"

namespace qfuse {

bool is_time_first(const Graph& graph, const Value& input) {
  if (input.type.shape.empty() || input.type.shape[0].is_constant()) return false;
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const auto steps_along_it = [&](const auto* layer) {
      return layer && node.input(0)->type.shape[layer->layout ? 1 : 0] == input.type.shape[0];
    };
    return steps_along_it(node.op.as<ops::LSTM>()) || steps_along_it(node.op.as<ops::GRU>()) ||
           steps_along_it(node.op.as<ops::RNN>());
  });
}

}  // namespace qfuse
