#include "ops/control.hpp"

#include "graph/graph.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// Follows a graph node by node with one State for each value: facts when inferring, tensors when evaluating.
template <class State, class OfConstant, class Step>
std::vector<State> interpret(const Graph& graph, std::span<const State> inputs, const OfConstant& of_constant,
                             const Step& step) {
  require(inputs.size() == graph.inputs().size(), "a branch takes {} inputs, not {}", graph.inputs().size(),
          inputs.size());
  std::vector<State> states(graph.value_count());
  const auto state_of = [&](const Value* value) -> State {
    if (!value) return {};
    return value->constant ? of_constant(*value) : states[value->id];
  };
  for (size_t i = 0; i < inputs.size(); ++i) states[graph.inputs()[i]->id] = inputs[i];
  for (const Node& node : graph.nodes()) {
    std::vector<State> operands;
    std::ranges::transform(node.inputs, std::back_inserter(operands), state_of);
    const std::vector<State> results =
        in_context([&] { return to_string(node); }, [&] { return step(node, operands); });
    for (size_t i = 0; i < node.outputs.size(); ++i) states[node.outputs[i]->id] = results.at(i);
  }
  std::vector<State> outputs;
  for (const Graph::Output& output : graph.outputs()) outputs.push_back(state_of(output.value));
  return outputs;
}

/// The graph's inputs are the node's from `first` on.
std::vector<Type> infer_branch(const Graph& branch, const Operands& in, int64_t first = 1) {
  std::vector<Fact> captured;
  for (int64_t index = first; index < in.size(); ++index) captured.push_back(in.fact(index));
  const auto infer_node = [](const Node& node, const std::vector<Fact>& facts) {
    std::vector<const Fact*> present(facts.size());
    for (size_t i = 0; i < facts.size(); ++i) present[i] = node.inputs[i] ? &facts[i] : nullptr;
    return node.op.infer(Operands(std::move(present)));
  };
  std::vector<Type> types;
  for (Fact& output : interpret<Fact>(branch, captured, [](const Fact& fact) { return fact; }, infer_node))
    types.push_back(std::move(output.type));
  return types;
}

void evaluate_branch(const Graph& branch, Tensors in, Tensors out) {
  const std::vector<Tensor> results = interpret<Tensor>(
      branch, in, [](const Fact& fact) { return fact.constant; },
      [](const Node& node, const std::vector<Tensor>& operands) { return node.op.evaluate(operands); });
  for (size_t i = 0; i < out.size(); ++i) {
    require(type_of(results[i]) == type_of(out[i]), "the branch gives {}, not {}", results[i], out[i]);
    copy_dense(results[i], out[i]);
  }
}

std::optional<bool> known_condition(const Fact& condition) {
  if (condition.constant) return condition.constant.elements<bool>()[0];
  if (condition.contents && condition.contents->front().is_constant()) return condition.contents->front() != 0;
  return std::nullopt;
}

void require_alike(const Graph& first, const Graph& second) {
  require(first.outputs().size() == second.outputs().size(), "the branches have {} and {} outputs",
          first.outputs().size(), second.outputs().size());
  for (size_t i = 0; i < first.outputs().size(); ++i) {
    const Type& a = first.outputs()[i].value->type;
    const Type& b = second.outputs()[i].value->type;
    require(a.dtype == b.dtype && a.rank() == b.rank(),
            "the branches give {} and {}, and outputs of different types or ranks are not supported", a, b);
  }
}

}  // namespace

std::vector<Type> If::infer(const Operands& in) const {
  require(then_branch && else_branch, "it needs both then_branch and else_branch");
  require_one_element(of_dtype(in, 0, DType::boolean), "the condition");
  require_alike(*then_branch, *else_branch);
  if (const std::optional<bool> condition = known_condition(in.fact(0)))
    return infer_branch(*condition ? *then_branch : *else_branch, in);
  std::vector<Type> types = infer_branch(*then_branch, in);
  const std::vector<Type> others = infer_branch(*else_branch, in);
  for (size_t i = 0; i < types.size(); ++i)
    for (int64_t axis = 0; axis < types[i].rank(); ++axis)
      if (types[i].shape[axis] != others[i].shape.at(axis)) types[i].shape[axis] = Dim::unknown();
  return types;
}

void If::evaluate(Tensors in, Tensors out) const {
  evaluate_branch(in[0].elements<bool>()[0] ? *then_branch : *else_branch, in.subspan(1), out);
}

std::vector<Type> Dynamic::infer(const Operands& in) const { return infer_branch(*body, in, 0); }

void Dynamic::evaluate(Tensors in, Tensors out) const { evaluate_branch(*body, in, out); }

}  // namespace qfuse::ops
