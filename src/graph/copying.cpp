#include "graph/copying.hpp"

namespace qfuse {

Operands operands_of(const Node& node, const std::vector<Fact>& facts) {
  std::vector<const Fact*> present(facts.size());
  for (size_t i = 0; i < facts.size(); ++i) present[i] = node.inputs[i] ? &facts[i] : nullptr;
  return Operands(std::move(present));
}

std::vector<Fact> infer_outputs(const Graph& graph, std::span<const Fact> inputs) {
  return follow<Fact>(
      graph, inputs, [](const Fact& constant) { return constant; },
      [](const Node& node, const std::vector<Fact>& facts) {
        return in_context([&] { return to_string(node); }, [&] { return node.op.infer(operands_of(node, facts)); });
      });
}

Value* add_constant_like(Graph& graph, const Value& constant) {
  Value* copy = graph.add_constant(constant.constant, constant.name);
  copy->origins = constant.origins;
  return copy;
}

Node& add_node_like(Graph& graph, const Node& node, Op op, std::vector<Value*> inputs, const Node* before) {
  Node& copy = graph.add_node(std::move(op), std::move(inputs), node.name, before);
  copy.origins = node.origins;
  copy.fusions = node.fusions;
  for (size_t i = 0; i < node.outputs.size(); ++i) copy.outputs.at(i)->name = node.outputs[i]->name;
  return copy;
}

Value* InputCopier::add(const std::string& name, const Fact& outer) {
  const auto known = [&](const Dim& size) -> std::optional<Dim> {
    if (size.is_constant()) return size;
    const auto found = std::ranges::find(symbols_, size, &std::pair<Dim, Dim>::first);
    return found == symbols_.end() ? std::nullopt : std::optional(found->second);
  };
  Type type = outer.type;
  for (int64_t axis = 0; Dim& size : type.shape) {
    if (type.is_sequence) {  // Its items may differ, so no symbol can stand for their sizes.
      if (!size.is_constant()) size = Dim::unknown();
      continue;
    }
    if (!known(size))
      symbols_.emplace_back(size, Symbol{std::ssize(graph_.inputs()), axis, size.symbol() ? size.symbol()->name : ""});
    size = *known(size);
    ++axis;
  }
  Value* input = graph_.add_input(name, std::move(type));
  input->contents = outer.contents;
  if (input->contents)
    for (Dim& element : *input->contents) element = known(element).value_or(Dim::unknown());
  return input;
}

Graph with_inputs(const Graph& graph, std::span<const Fact> inputs) {
  Graph copy;
  InputCopier copier(copy);
  std::vector<Value*> values;
  for (const Fact& input : inputs) {
    const std::string& name = graph.inputs().at(values.size())->name;
    values.push_back(copier.add(name, input));
    if (input.constant) values.back() = copy.add_constant(input.constant, name);
  }
  for (size_t i = 0; Value* output : follow<Value*>(graph, values, constant_copier(copy), node_copier(copy)))
    copy.add_output(graph.outputs()[i++].name, output);
  return copy;
}

Type with_unknown_sizes(Type type) {
  std::ranges::generate(type.shape, Dim::unknown);
  return type;
}

Type without_rank(Type type) {
  type.shape.clear();
  type.has_rank = false;
  return type;
}

}  // namespace qfuse
