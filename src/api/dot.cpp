#include "api/dot.hpp"

#include <map>

#include "api/printable.hpp"

namespace qfuse {
namespace {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
    if (letter == '&') result += "amp;";
  }
  return result;
}

std::string label(std::string_view title, std::string_view detail) {
  return formatted("label=\"{}\\n{}\"", escaped(title), escaped(detail));
}

}  // namespace

std::string to_dot(const Graph& graph, std::span<const StepInfo> steps) {
  std::string dot = "digraph model {\n  node [shape=box];\n";
  // Identifiers are numbers, so that a name only ever appears inside a label.
  std::vector<std::string> sources(graph.value_count());
  const auto add_edge = [&](const Value* value, std::string_view target) {
    if (!value || sources[value->id].empty()) return;
    dot += formatted("  {} -> {} [label=\"{}\"];\n", sources[value->id], target, escaped(to_string(value->type)));
  };

  for (const Value* input : graph.inputs()) {
    sources[input->id] = formatted("input{}", input->id);
    dot += formatted("  {} [shape=ellipse, {}];\n", sources[input->id], label("input", input->name));
  }
  std::map<std::string_view, std::string> unboxed;
  int64_t count = 0;
  for (const Node& node : graph.nodes()) {
    const std::string id = formatted("node{}", count++);
    dot += formatted("  {} [{}];\n", id, label(node.op.name(), node.name));
    for (const Value* input : node.inputs) add_edge(input, id);
    for (const Value* output : node.outputs) sources[output->id] = id;
    unboxed[node.name] += " " + id + ";";
  }
  for (const Graph::Output& output : graph.outputs()) {
    const std::string id = formatted("output{}", count++);
    dot += formatted("  {} [shape=ellipse, {}];\n", id, label("output", output.name));
    add_edge(output.value, id);
  }
  for (const StepInfo& step : steps) {
    std::string members;
    for (const std::string& name : step.nodes)
      if (const auto entry = unboxed.extract(name)) members += entry.mapped();
    if (!members.empty())
      dot += formatted("  subgraph cluster{} {{ {};{} }}\n", count++, label(step.op + ", " + step.dtype, step.kernel),
                       members);
  }
  return dot + "}\n";
}

}  // namespace qfuse
