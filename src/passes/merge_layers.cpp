#include "ops/joined_weights.hpp"
#include "passes/token_wise.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// An output, or a part of a concat, would have to be copied out of the merged result.
bool can_merge(const Graph& graph, const Node& node) {
  const auto* layer = node.op.as<Layer>();
  return layer && !layer->conv && layer->epilogue.stages.empty() && !layer->epilogue.scale.empty() &&
         layer->weight_zero_points.empty() && writes_float(node) && !graph.is_output(node.output()) &&
         std::ranges::none_of(node.output()->readers, [](const Node* reader) { return reader->op.is<Concat>(); });
}

bool multiply_alike(const Node& a, const Node& b) {
  const int64_t axis = op_of<Layer>(a).output_axis;
  const Type& first = a.input(1)->type;
  const Type& second = b.input(1)->type;
  return axis == op_of<Layer>(b).output_axis && first.dtype == second.dtype &&
         first.shape[1 - axis] == second.shape[1 - axis] && a.input(0) == b.input(0) && a.input(2) == b.input(2) &&
         a.input(3) == b.input(3);
}

/// In front of the first part.
void merge(Graph& graph, const std::vector<Node*>& parts) {
  const Node& first = *parts.front();
  Layer layer = op_of<Layer>(first);
  layer.epilogue = {};
  std::vector<Value*> matrices;
  Origins origins;
  std::vector<std::string> fusions;
  for (const Node* part : parts) {
    const Epilogue& epilogue = op_of<Layer>(*part).epilogue;
    std::ranges::copy(epilogue.scale, std::back_inserter(layer.epilogue.scale));
    std::ranges::copy(epilogue.bias, std::back_inserter(layer.epilogue.bias));
    matrices.push_back(part->input(1));
    merge_names(origins, part->origins);
    merge_names(origins, part->input(1)->origins);
    merge_names(fusions, part->fusions);
  }
  std::vector<Value*> inputs = first.inputs;
  inputs[1] = graph.add_node(JoinedWeights{{layer.output_axis}}, matrices, first.name, &first).output();
  Node& merged = graph.add_node(layer, inputs, first.name, &first);
  merged.origins = std::move(origins);
  merged.fusions = std::move(fusions);
  merged.fusions.emplace_back(fusion::merge_layers);
  for (int64_t begin = 0; Node* part : parts) {
    const Type& type = part->output()->type;
    const int64_t end = begin + type.shape.back().value();
    graph.replace(part->output(), add_slice(graph, merged.output(), type.rank() - 1, {begin, end}, *part));
    graph.remove(*part);
    begin = end;
  }
}

}  // namespace

void merge_layers(Graph& graph) {
  std::vector<std::vector<Node*>> groups;
  for (Node& node : graph.nodes()) {
    if (!can_merge(graph, node)) continue;
    const auto group = std::ranges::find_if(groups, [&](const auto& some) { return multiply_alike(*some[0], node); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&node);
  }
  for (const std::vector<Node*>& group : groups)
    if (group.size() > 1) merge(graph, group);
}

}  // namespace qfuse::passes
