#include "graph/graph.hpp"

#include <algorithm>
#include <utility>

namespace qfuse {

std::string to_string(const Node& node) { return formatted("node '{}' ({})", node.name, node.op.name()); }

Graph Graph::clone() const {
  Graph copy;
  copy.name = name;
  copy.metadata = metadata;
  copy.own_inputs = own_inputs;
  for (const auto& value : values_) copy.add_value(*value, value->name)->origins = value->origins;
  const auto twin = [&](const Value* value) { return value ? copy.value(value->id) : nullptr; };
  for (const Value* input : inputs_) copy.inputs_.push_back(twin(input));
  for (const Output& output : outputs_) copy.add_output(output.name, twin(output.value), output.declared);
  for (const Node& original : nodes_) {
    const auto node = copy.nodes_.insert(copy.nodes_.end(), original);
    node->position = node;
    for (Value*& input : node->inputs)
      if (input) (input = twin(input))->readers.push_back(&*node);
    for (Value*& output : node->outputs) (output = twin(output))->producer = &*node;
  }
  return copy;
}

bool Graph::is_output(const Value* value) const {
  return std::ranges::find(outputs_, value, &Output::value) != outputs_.end();
}

Value* Graph::add_value(Fact fact, std::string name) {
  auto value = std::make_unique<Value>();
  static_cast<Fact&>(*value) = std::move(fact);
  value->id = value_count();
  value->name = std::move(name);
  return values_.emplace_back(std::move(value)).get();
}

Value* Graph::add_input(std::string name, Type type) {
  return inputs_.emplace_back(add_value({std::move(type)}, std::move(name)));
}

Value* Graph::add_constant(Tensor tensor, std::string name) {
  return add_value(Fact::of(std::move(tensor)), std::move(name));
}

Node& Graph::add_node(Op op, std::vector<Value*> inputs, std::string name, const Node* before) {
  Node draft{std::move(op), std::move(name), std::move(inputs)};
  std::vector<Fact> facts =
      in_context([&] { return to_string(draft); }, [&] { return draft.op.infer(draft.operands()); });
  const auto is_plain = [](const Fact* fact) { return !fact || fact->type.is_ranked_tensor(); };
  draft.op = draft.op.deferred(!std::ranges::all_of(draft.inputs, is_plain) ||
                               !std::ranges::all_of(facts, &Type::is_ranked_tensor, &Fact::type));
  const auto node = nodes_.insert(before ? before->position : nodes_.end(), std::move(draft));
  node->position = node;
  for (Value* input : node->inputs)
    if (input) input->readers.push_back(&*node);
  for (Fact& fact : facts) node->outputs.emplace_back(add_value(std::move(fact), {}))->producer = &*node;
  return *node;
}

void Graph::add_output(std::string name, Value* value, std::optional<Dims> declared) {
  outputs_.push_back({std::move(name), value, std::move(declared)});
}

void Graph::stop_reading(Node& node, Value* value) {
  if (!value) return;
  value->readers.erase(std::ranges::find(value->readers, &node));
  if (value->readers.empty() && !is_output(value)) value->constant = {};
}

void Graph::set_input(Node& node, size_t index, Value* value) {
  if (index >= node.inputs.size()) node.inputs.resize(index + 1);
  value->readers.push_back(&node);
  stop_reading(node, std::exchange(node.inputs[index], value));
}

void Graph::replace(Value* old, Value* replacement) {
  for (Node* reader : std::exchange(old->readers, {})) {
    *std::ranges::find(reader->inputs, old) = replacement;
    replacement->readers.push_back(reader);
  }
  for (Output& output : outputs_)
    if (output.value == old) output.value = replacement;
  if (replacement->name.empty()) replacement->name = old->name;
}

bool Graph::is_unused(const Node& node) const {
  return !node.outputs.empty() && std::ranges::all_of(node.outputs, [&](const Value* output) {
    return output->readers.empty() && !is_output(output);
  });
}

void Graph::remove(Node& node) {
  for (Value* input : node.inputs) stop_reading(node, input);
  for (Value* output : node.outputs) output->producer = nullptr;
  nodes_.erase(node.position);
}

void Graph::remove_unused() {
  for (auto after = nodes_.end(); after != nodes_.begin();) {
    Node& node = *std::prev(after);
    if (is_unused(node))
      remove(node);
    else
      --after;
  }
  for (const auto& value : values_)
    if (value->readers.empty() && !is_output(value.get())) value->constant = {};
}

void Graph::verify() const {
  std::vector<bool> defined(values_.size());
  for (const Value* input : inputs_) defined[input->id] = true;
  const auto is_ready = [&](const Value* value) { return value->constant || defined[value->id]; };
  for (const Node& node : nodes_) {
    for (const Value* input : node.inputs) {
      if (!input) continue;
      require(is_ready(input), "{} reads '{}' before it is made", node, input->name);
      require(std::ranges::count(input->readers, &node) == std::ranges::count(node.inputs, input),
              "{} is not listed as a reader of '{}'", node, input->name);
    }
    const std::vector<Fact> facts = node.op.infer(node.operands());
    for (size_t i = 0; const Value* output : node.outputs) {
      const Type& type = facts.at(i++).type;
      require(output->producer == &node, "{} is not listed as the producer of '{}'", node, output->name);
      require(type.dtype == output->type.dtype && type.quantization == output->type.quantization &&
                  std::ranges::equal(type.shape, output->type.shape, std::not_fn(never_equal)),
              "{} makes {}, not {}", node, type, output->type);
      defined[output->id] = true;
    }
  }
  for (const Output& output : outputs_) require(is_ready(output.value), "the output '{}' is never made", output.name);
}

std::string to_string(const Graph& graph) {
  const auto reference = [](const Value* value) -> std::string {
    if (!value) return "_";
    return value->constant ? to_string(value->constant) : formatted("%{}", value->id);
  };
  const auto definition = [](const Value* value) { return formatted("%{}: {}", value->id, value->type); };
  const auto attribute_text = [](const Attribute& attribute) {
    const auto text = []<class T>(const T& value) -> std::string {
      if constexpr (std::is_same_v<T, Subgraph>)
        return "{\n" + to_string(*value) + "}";
      else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>)
        return bracketed(value);
      else
        return formatted("{}", value);
    };
    return " " + attribute.name + "=" + std::visit(text, attribute.value);
  };
  std::string text = "inputs " + join(graph.inputs(), ", ", definition) + "\n";
  for (const Node& node : graph.nodes())
    text += formatted("{} = {}({}){}\n", join(node.outputs, ", ", definition), node.op.name(),
                      join(node.inputs, ", ", reference), join(node.op.attributes(), "", attribute_text));
  return text + "outputs " + join(graph.outputs(), ", ", [&](const auto& output) { return reference(output.value); }) +
         "\n";
}

}  // namespace qfuse
