#include "formats/mxnet/symbol.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace qfuse::mxnet {
namespace {

using Json = nlohmann::json;

constexpr int deepest_subgraph = 8;

/// An empty list where the key is absent.
const Json& list_at(const Json& object, const char* key) {
  static const Json none = Json::array();
  const auto found = object.find(key);
  if (found == object.end()) return none;
  require(found->is_array(), "\"{}\" must be a list", key);
  return *found;
}

std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  require(found != object.end() && found->is_string(), "\"{}\" must be a string", key);
  return found->get<std::string>();
}

/// One of the typed pairs at the top: "mxnet_version": ["int", 10901].
int64_t graph_attribute(const Json& graph, const char* key, int64_t otherwise) {
  const auto all = graph.find("attrs");
  if (all == graph.end() || !all->contains(key)) return otherwise;
  const Json& pair = list_at(*all, key);
  require(pair.size() == 2 && pair[1].is_number_integer(), "\"{}\" must be a type and an integer", key);
  return pair[1].get<int64_t>();
}

AttributeTexts attributes_of(const Json& node) {
  AttributeTexts texts;
  for (const char* key : {"attrs", "attr", "param"}) {
    const auto found = node.find(key);
    if (found == node.end()) continue;
    require(found->is_object(), "\"{}\" must be an object", key);
    for (const auto& [name, value] : found->items()) {
      require(value.is_string(), "the attribute {} must be a string", name);
      texts.emplace(name, value.get<std::string>());
    }
  }
  return texts;
}

/// `places` has the position of each of the file's nodes so far.
std::vector<Entry> entries_of(const Json& list, const std::vector<size_t>& places) {
  std::vector<Entry> entries;
  for (const Json& entry : list) {
    require(entry.is_array() && entry.size() >= 2 && entry[0].is_number_unsigned() && entry[1].is_number_unsigned(),
            "a reference to a value must be [node, output]");
    const auto node = entry[0].get<size_t>();
    require(node < places.size(), "it refers to node {}, which is not among the {} before it", node, places.size());
    entries.push_back({places[node], entry[1].get<size_t>()});
  }
  return entries;
}

void upgrade(SymbolNode& node, SymbolGraph& graph) {
  // Until 0.9, state was not listed among the inputs.
  if (node.op.find("BatchNorm") != std::string::npos && node.inputs.size() == 3)
    for (const char* state : {"_moving_mean", "_moving_var"}) {
      node.inputs.push_back({graph.nodes.size()});
      graph.nodes.push_back({.op = "null", .name = node.name + state});
    }
  const auto axis = node.attributes.find("axis");
  if (graph.version < 905 && (node.op == "argmax" || node.op == "argmin") && axis != node.attributes.end() &&
      axis->second == "-1")
    node.attributes.erase(axis);
}

SymbolGraph graph_of(const Json& json, const SymbolGraph& outer, int depth) {
  require(json.is_object() && json.contains("nodes") && json.contains("heads"),
          "this is not an MXNet symbol, which has \"nodes\" and \"heads\"");
  require(depth <= deepest_subgraph, "its subgraphs are nested too deeply");
  SymbolGraph graph{.version = graph_attribute(json, "mxnet_version", outer.version),
                    .numpy_shapes = graph_attribute(json, "is_np_shape", outer.numpy_shapes) != 0};
  std::vector<size_t> places;
  for (const Json& source : list_at(json, "nodes")) {
    SymbolNode node =
        in_context([&] { return formatted("node {}", places.size()); },
                   [&] { return SymbolNode{.op = text_at(source, "op"), .name = text_at(source, "name")}; });
    in_context([&] { return to_string(node); },
               [&] {
                 node.attributes = attributes_of(source);
                 node.inputs = entries_of(list_at(source, "inputs"), places);
                 for (const Json& inner : list_at(source, "subgraphs"))
                   node.subgraphs.push_back(graph_of(inner, graph, depth + 1));
               });
    upgrade(node, graph);
    places.push_back(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
  }
  graph.heads =
      in_context([] { return "the list of heads"; }, [&] { return entries_of(list_at(json, "heads"), places); });
  require(!graph.heads.empty(), "the graph has no outputs");
  return graph;
}

}  // namespace

std::string to_string(const SymbolNode& node) {
  return node.is_variable() ? formatted("the variable '{}'", node.name)
                            : formatted("node '{}' ({})", node.name, node.op);
}

SymbolGraph parse_symbol(std::string_view json) {
  require(!json.empty(), "the file is empty");
  require(!json.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the symbol: `git lfs pull` fetches that");
  try {
    return graph_of(Json::parse(json), {}, 0);
  } catch (const Json::parse_error& error) {
    if (error.byte > json.size()) fail("the symbol's JSON is truncated");
    fail("this is not an MXNet symbol: its JSON is broken at byte {}", error.byte);
  } catch (const Json::out_of_range&) {
    fail("this is not an MXNet symbol: its JSON holds a number that is too large");
  }
}

}  // namespace qfuse::mxnet
