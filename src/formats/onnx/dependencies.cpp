#include "formats/onnx/dependencies.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"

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

}  // namespace qfuse::onnx
