#pragma once

#include "graph/graph.hpp"

namespace qfuse {

/// Follows a graph node by node with one State for each value, and returns those of its outputs. `step` takes a node
/// and the states of its inputs, with State{} for one that was left out, and returns those of its outputs.
template <class State, class OfConstant, class Step>
std::vector<State> follow(const Graph& graph, std::span<const State> inputs, const OfConstant& of_constant,
                          const Step& step) {
  require(inputs.size() == graph.inputs().size(), "its graph takes {} inputs, not {}", graph.inputs().size(),
          inputs.size());
  std::vector<std::optional<State>> states(graph.value_count());
  const auto state_of = [&](const Value* value) -> State {
    if (!value) return {};
    std::optional<State>& state = states[value->id];
    if (!state) state = of_constant(*value);
    return *state;
  };
  for (size_t i = 0; i < inputs.size(); ++i) states[graph.inputs()[i]->id] = inputs[i];
  for (const Node& node : graph.nodes()) {
    std::vector<State> operands;
    std::ranges::transform(node.inputs, std::back_inserter(operands), state_of);
    std::vector<State> results = step(node, std::move(operands));
    for (size_t i = 0; i < node.outputs.size(); ++i) states[node.outputs[i]->id] = std::move(results.at(i));
  }
  std::vector<State> outputs;
  for (const Graph::Output& output : graph.outputs()) outputs.push_back(state_of(output.value));
  return outputs;
}

/// Points at `facts`, but is null where the node leaves an input out.
Operands operands_of(const Node& node, const std::vector<Fact>& facts);

/// The facts of a graph's outputs, for inputs other than those that it was built on.
std::vector<Fact> infer_outputs(const Graph& graph, std::span<const Fact> inputs);

Value* add_constant_like(Graph& graph, const Value& constant);
/// Adds `op` under the names and origins of `node` and of its outputs.
Node& add_node_like(Graph& graph, const Node& node, Op op, std::vector<Value*> inputs, const Node* before = nullptr);

// What `follow` needs to copy a graph into `graph`, which infers all its types anew.

inline auto constant_copier(Graph& graph) {
  return [&graph](const Value& constant) { return add_constant_like(graph, constant); };
}

inline auto node_copier(Graph& graph, const Node* before = nullptr) {
  return [&graph, before](const Node& node, std::vector<Value*> inputs) {
    return add_node_like(graph, node, node.op, std::move(inputs), before).outputs;
  };
}

/// Gives a graph inputs that stand for values of another. Sizes that are equal there become one symbol.
class InputCopier {
 public:
  explicit InputCopier(Graph& graph) : graph_(graph) {}
  Value* add(const std::string& name, const Fact& outer);

 private:
  Graph& graph_;
  std::vector<std::pair<Dim, Dim>> symbols_;
};

/// A copy of a subgraph that knows of its inputs what the enclosing graph knows. Constants among them move inside.
Graph with_inputs(const Graph& graph, std::span<const Fact> inputs);

/// The same rank, and no size known.
Type with_unknown_sizes(Type type);
Type without_rank(Type type);

}  // namespace qfuse
