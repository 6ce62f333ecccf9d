#include "formats/onnx/dependencies.hpp"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"
#include "base/near_names.hpp"
#include "base/text.hpp"

namespace qfuse::onnx {
namespace {

using Names = std::vector<std::string_view>;

Names names_read_by(const onnx_NodeProto* node) {
  Names names = captured_names(node);
  for (const upb_StringView input : items(onnx_NodeProto_input, node))
    if (input.size > 0) names.push_back(text(input));
  return names;
}

Names free_names(const onnx_GraphProto* graph) {
  std::unordered_set<std::string_view> defined;
  Names used;
  for (const auto* input : items(onnx_GraphProto_input, graph)) defined.insert(text(onnx_ValueInfoProto_name(input)));
  for (const auto* tensor : items(onnx_GraphProto_initializer, graph))
    defined.insert(text(onnx_TensorProto_name(tensor)));
  for (const auto* node : items(onnx_GraphProto_node, graph)) {
    for (const upb_StringView output : items(onnx_NodeProto_output, node)) defined.insert(text(output));
    std::ranges::copy(names_read_by(node), std::back_inserter(used));
  }
  for (const auto* output : items(onnx_GraphProto_output, graph))
    used.push_back(text(onnx_ValueInfoProto_name(output)));
  std::erase_if(used, [&](std::string_view name) { return defined.contains(name); });
  return used;
}

/// The file's own order, if the nodes can run in it.
std::vector<size_t> running_order(std::span<const onnx_NodeProto* const> nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t position = 0; position < nodes.size(); ++position)
    for (const upb_StringView output : items(onnx_NodeProto_output, nodes[position]))
      producers.emplace(text(output), position);

  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> waiting_for(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t position = 0; position < nodes.size(); ++position) {
    for (const std::string_view name : names_read_by(nodes[position])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(position);
      ++waiting_for[position];
    }
    if (waiting_for[position] == 0) ready.push(position);
  }

  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t reader : readers[order.back()])
      if (--waiting_for[reader] == 0) ready.push(reader);
  }
  for (size_t position = 0; position < nodes.size(); ++position)
    require(waiting_for[position] == 0, "the graph has a cycle, so node '{}' ({}) can never run",
            text(onnx_NodeProto_name(nodes[position])), text(onnx_NodeProto_op_type(nodes[position])));
  return order;
}

void require_values(const onnx_GraphProto* graph, std::span<const std::string> names) {
  const auto nodes = items(onnx_GraphProto_node, graph);
  std::vector<std::string> values;
  for (const auto* input : items(onnx_GraphProto_input, graph))
    values.emplace_back(text(onnx_ValueInfoProto_name(input)));
  for (const auto* tensor : items(onnx_GraphProto_initializer, graph))
    values.emplace_back(text(onnx_TensorProto_name(tensor)));
  for (const auto* node : nodes)
    for (const upb_StringView output : items(onnx_NodeProto_output, node))
      if (output.size > 0) values.emplace_back(text(output));
  for (const std::string& name : names) {
    if (std::ranges::find(values, name) != values.end()) continue;
    for (const auto* node : nodes)
      if (!name.empty() && text(onnx_NodeProto_name(node)) == name)
        fail("'{}' is not a value but a node, which writes: {}", name,
             join(items(onnx_NodeProto_output, node), ", ", text));
    fail("the model has no value '{}'{}", name, suggest_near(name, values));
  }
}

}  // namespace

std::vector<const onnx_GraphProto*> subgraphs_of(const onnx_NodeProto* node) {
  std::vector<const onnx_GraphProto*> graphs;
  for (const auto* attribute : items(onnx_NodeProto_attribute, node))
    if (const onnx_GraphProto* graph = onnx_AttributeProto_g(attribute)) graphs.push_back(graph);
  return graphs;
}

std::vector<std::string_view> captured_names(const onnx_NodeProto* node) {
  std::unordered_set<std::string_view> seen;
  Names names;
  for (const onnx_GraphProto* graph : subgraphs_of(node))
    for (const std::string_view name : free_names(graph))
      if (seen.insert(name).second) names.push_back(name);
  return names;
}

Selection select_part(const onnx_GraphProto* graph, std::span<const std::string> outputs) {
  const auto inputs = items(onnx_GraphProto_input, graph);
  const auto nodes = items(onnx_GraphProto_node, graph);
  Selection part{{inputs.begin(), inputs.end()}, running_order(nodes), {outputs.begin(), outputs.end()}};
  if (outputs.empty()) {
    for (const auto* output : items(onnx_GraphProto_output, graph))
      part.outputs.push_back(text(onnx_ValueInfoProto_name(output)));
    return part;
  }
  require_values(graph, outputs);
  std::unordered_set<std::string_view> needed(outputs.begin(), outputs.end());
  const auto is_needed = [&](upb_StringView name) { return needed.contains(text(name)); };
  const auto is_needed_node = [&](size_t position) {
    return std::ranges::any_of(items(onnx_NodeProto_output, nodes[position]), is_needed);
  };
  for (const size_t position : part.nodes | std::views::reverse)
    if (is_needed_node(position))
      for (const std::string_view name : names_read_by(nodes[position])) needed.insert(name);
  std::erase_if(part.nodes, std::not_fn(is_needed_node));
  std::erase_if(part.inputs, [&](const auto* input) { return !is_needed(onnx_ValueInfoProto_name(input)); });
  return part;
}

}  // namespace qfuse::onnx
