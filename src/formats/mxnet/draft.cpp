#include "formats/mxnet/draft.hpp"

#include "formats/mxnet/translations.hpp"
#include "formats/onnx/unique_names.hpp"

namespace qfuse::mxnet {
namespace {

using onnx::UniqueNames;

/// The node that does the work keeps MXNet's name, and those around it are named after it: "fc1/Flatten".
void name_nodes(Draft& draft, const std::vector<Node*>& nodes, UniqueNames& names) {
  const auto multiplies = [](const Node* node) {
    return node->op.multiply_adds(node->operands(), node->output()->type) != 0;
  };
  const auto importance = [&](const Node* node) { return multiplies(node) ? 2 : node->op.is_view() ? 0 : 1; };
  const auto main = std::ranges::max_element(nodes.rbegin(), nodes.rend(), {}, importance);
  for (Node* node : nodes) {
    const std::string& name = draft.node().name;
    node->name = names.take(node == *main ? name : formatted("{}/{}", name, node->op.name()));
    if (draft.is_int8) draft.model.int8_nodes.insert(node->name);
  }
}

}  // namespace

std::span<const Entry> used_inputs(const SymbolNode& node) {
  const Translation* translation = find_translation(node.op);
  return std::span(node.inputs).first(std::min(node.inputs.size(), translation ? translation->used_inputs : SIZE_MAX));
}

std::string output_name(const SymbolNode& node, size_t index, size_t count) {
  if (node.is_variable()) return node.name;
  if (node.op == "RNN" && index > 0) return node.name + (index == 1 ? "_state_output" : "_statecell_output");
  const bool splits = node.op == "SliceChannel" || node.op == "split";
  return node.name + "_output" + (splits || (count > 1 && node.op != "RNN") ? std::to_string(index) : "");
}

Values translate_node(Draft& draft, const SymbolNode& node, Values inputs) {
  const Translation* translation = find_translation(node.op);
  require(translation != nullptr, "the operator {} is not supported", node.op);
  Builder builder(draft, node, std::move(inputs));
  Values outputs = translation->translate(builder);
  builder.require_all_read();
  return outputs;
}

void Draft::translate(const std::vector<Type>& input_types) {
  const std::vector<SymbolNode>& nodes = network.symbol.nodes;
  Graph& graph = model.graph;
  UniqueNames node_names;
  UniqueNames value_names;
  std::vector<Values> made(nodes.size());
  for (size_t i = 0; const size_t input : network.inputs)
    made[input] = {graph.add_input(value_names.take(nodes[input].name), input_types[i++])};
  const auto value_at = [&](Entry entry) {
    const Values& outputs = made[entry.node];
    if (entry.output >= outputs.size() || !outputs[entry.output])
      fail("output {} of {} does not exist at inference", entry.output, nodes[entry.node]);
    return outputs[entry.output];
  };

  for (position = 0; position < nodes.size(); ++position) {
    Values& outputs = made[position];
    if (!network.needed[position] || !outputs.empty()) continue;
    if (node().is_variable()) {
      outputs = {graph.add_constant(network.params.at(node().name), node().name)};
      continue;
    }
    const size_t earlier_nodes = graph.nodes().size();
    is_int8 = false;
    in_context([&] { return to_string(node()); },
               [&] {
                 Values inputs;
                 for (const Entry& entry : used_inputs(node())) inputs.push_back(value_at(entry));
                 outputs = translate_node(*this, node(), std::move(inputs));
               });
    std::vector<Node*> added(graph.nodes().size() - earlier_nodes);
    auto next = std::prev(graph.nodes().end(), std::ssize(added));
    for (Node*& entry : added) entry = &*next++;
    name_nodes(*this, added, node_names);
    for (size_t i = 0; i < outputs.size(); ++i)
      if (outputs[i] && outputs[i]->name.empty())
        outputs[i]->name = value_names.take(output_name(node(), i, outputs.size()));
    // Ranges are known by name, also those of values that MXNet never had.
    for (const Node* part : added)
      for (Value* value : part->outputs)
        if (value->name.empty()) value->name = value_names.take(part->name + "_output");
  }

  UniqueNames output_names;
  for (size_t i = 0; const Entry& entry : network.outputs) {
    const std::string name = network.output_names.empty()
                                 ? output_name(nodes[entry.node], entry.output, made[entry.node].size())
                                 : network.output_names[i++];
    graph.add_output(output_names.take(name), value_at(entry));
  }
  for (const auto& [value, range] : ranges) model.ranges[value->name] = range;
  graph.remove_unused();
  std::set<std::string> remaining;
  for (const Node& kept : graph.nodes())
    if (model.int8_nodes.contains(kept.name)) remaining.insert(kept.name);
  model.int8_nodes = std::move(remaining);
}

}  // namespace qfuse::mxnet
