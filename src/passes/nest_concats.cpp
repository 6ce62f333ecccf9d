#include "ops/movement.hpp"
#include "passes/passes.hpp"

namespace qfuse::passes {

void nest_concats(Graph& graph) {
  std::vector<const Node*> earlier;
  // The parts that each had at first.
  std::vector<std::vector<Value*>> parts;
  const auto axis_of = [](const Node& node) {
    return normalize_axis(node.op.as<ops::Concat>()->axis, node.output()->type.rank());
  };
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node* concat = &*next++;
    if (!concat->op.is<ops::Concat>() || concat->output()->contents) continue;
    std::vector<Value*> inputs = concat->inputs;
    for (size_t i = earlier.size(); i-- > 0;) {
      if (parts[i].size() >= inputs.size() || axis_of(*earlier[i]) != axis_of(*concat) ||
          !std::equal(parts[i].begin(), parts[i].end(), inputs.begin()))
        continue;
      std::vector<Value*> fewer{earlier[i]->output()};
      fewer.insert(fewer.end(), inputs.begin() + std::ssize(parts[i]), inputs.end());
      Node& nested = graph.add_node(concat->op, fewer, concat->name, concat);
      nested.origins = concat->origins;
      nested.fusions = concat->fusions;
      nested.output()->type = concat->output()->type;
      graph.replace(concat->output(), nested.output());
      graph.remove(*concat);
      concat = &nested;
      break;
    }
    earlier.push_back(concat);
    parts.push_back(std::move(inputs));
  }
}

}  // namespace qfuse::passes
