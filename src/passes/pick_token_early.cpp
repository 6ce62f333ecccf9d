#include <map>
#include <ranges>

#include "graph/copying.hpp"
#include "ops/tokens.hpp"
#include "passes/token_wise.hpp"
#include "passes/vocabulary.hpp"

// A classifier reads one token. The pick moves up through the nodes that treat each token alone, and so through all of
// the last layer but its keys and values.
namespace qfuse::passes {
namespace {

using namespace ops;

/// The nodes of which only one position is read, with that position.
using Positions = std::map<const Node*, int64_t>;

bool can_narrow(const Node& node, int64_t position) {
  if (!is_token_wise(node) || node.output()->type.shape[1] == 1 || position == INT64_MAX) return false;
  // A lone causal query counts as the last one.
  if (const auto* attend = node.op.as<Attend>(); attend && attend->attending.causal && position != -1) return false;
  // An input that turns out to be broadcast has no positions but a first and a last.
  if (position == 0 || position == -1) return true;
  for (size_t input = 0; input < node.inputs.size(); ++input)
    if (const std::optional<int64_t> axis = token_axis(node, input)) {
      const Dim& length = node.input(input)->type.shape[*axis];
      if (length != 1 && length != node.output()->type.shape[1]) return false;
    }
  return true;
}

std::optional<int64_t> position_read(const Node& reader, const Value* value, const Positions& positions) {
  const auto narrowed = positions.find(&reader);
  if (narrowed == positions.end()) return picked_position(reader);
  for (size_t input = 0; input < reader.inputs.size(); ++input)
    if (reader.input(input) == value && token_axis(reader, input) != 1) return std::nullopt;
  return narrowed->second;
}

std::optional<int64_t> only_position_read(const Graph& graph, const Node& node, const Positions& positions) {
  std::optional<int64_t> only;
  for (const Value* output : node.outputs) {
    if (graph.is_output(output)) return std::nullopt;
    for (const Node* reader : output->readers) {
      const std::optional<int64_t> position = position_read(*reader, output, positions);
      if (!position || (only && only != position)) return std::nullopt;
      only = position;
    }
  }
  return only;
}

}  // namespace

void pick_token_early(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  Positions positions;
  for (const Node& node : graph.nodes() | std::views::reverse)
    if (const auto position = only_position_read(graph, node, positions); position && can_narrow(node, *position))
      positions[&node] = *position;
  const auto multiplies = [](const Node* node) { return node->op.is<Layer, Attend>(); };
  if (std::ranges::none_of(positions | std::views::keys, multiplies)) return;

  std::map<const Value*, Value*> narrowed;
  std::map<std::tuple<Value*, int64_t, int64_t>, Value*> slices;
  const auto narrow = [&](Value* value, int64_t axis, int64_t position, const Node& reader) {
    if (narrowed.contains(value)) return narrowed[value];
    if (value->type.shape[axis] == 1) return value;
    Value*& slice = slices[{value, axis, position}];
    if (slice == nullptr) {
      slice = add_slice(graph, value, axis, {position, position == -1 ? INT64_MAX : position + 1}, reader);
      slice->type.shape[axis] = 1;
    }
    return slice;
  };
  std::vector<const Node*> carried_on;
  std::vector<std::pair<Value*, Value*>> picks;
  for (const Node& node : graph.nodes()) {
    if (const auto position = positions.find(&node); position != positions.end()) {
      std::vector<Value*> inputs = node.inputs;
      for (size_t input = 0; input < inputs.size(); ++input)
        if (const std::optional<int64_t> axis = token_axis(node, input))
          inputs[input] = narrow(inputs[input], *axis, position->second, node);
      const Node& twin = add_token_twin(graph, node, inputs, fusion::first_token);
      for (size_t i = 0; i < node.outputs.size(); ++i) narrowed[node.outputs[i]] = twin.outputs[i];
      carried_on.push_back(&node);
    } else if (narrowed.contains(node.input(0))) {
      const std::vector<Value*> inputs = picking_only_token(graph, node, narrowed[node.input(0)]);
      picks.emplace_back(node.output(), add_node_like(graph, node, node.op, inputs, &node).output());
    }
  }
  for (const auto& [old, pick] : picks) rewriter.replace(old, pick, carried_on);
}

}  // namespace qfuse::passes
