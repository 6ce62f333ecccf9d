#include "quantize/stretches.hpp"

#include <ranges>

#include "graph/copying.hpp"

namespace qfuse {

std::vector<Stretch> cut_before(const Graph& graph, const std::set<const Node*>& nodes) {
  std::map<int64_t, size_t> unread;
  const auto start_living = [&](const Value* value) {
    if (!value->readers.empty()) unread[value->id] = value->readers.size();
  };
  std::vector<Stretch> stretches(1);
  for (const Value* input : graph.inputs()) {
    start_living(input);
    stretches[0].inputs.push_back(input->id);
    stretches[0].made.insert(input->id);
  }
  for (const Node& node : graph.nodes()) {
    const auto living = unread | std::views::keys;
    if (nodes.contains(&node) &&
        std::ranges::all_of(living, [&](int64_t id) { return graph.value(id)->type.is_ranked_tensor(); })) {
      Stretch& last = stretches.back();
      std::ranges::copy_if(living, std::back_inserter(last.outputs),
                           [&](int64_t id) { return graph.value(id)->producer && last.made.contains(id); });
      stretches.push_back({{living.begin(), living.end()}});
    }
    for (const Value* input : node.inputs)
      if (input && unread.contains(input->id) && --unread[input->id] == 0) unread.erase(input->id);
    for (const Value* output : node.outputs) {
      start_living(output);
      stretches.back().made.insert(output->id);
    }
  }
  return stretches;
}

StretchProgram::StretchProgram(const Graph& graph, const Stretch& stretch, std::vector<Exposed> exposed, int threads)
    : stretch_(stretch) {
  std::vector<bool> is_needed(graph.value_count());
  for (const int64_t id : stretch.outputs) is_needed[id] = true;
  for (const Exposed& shown : exposed) is_needed[shown.value] = true;
  Graph own;
  InputCopier copier(own);
  std::vector<Value*> twins(graph.value_count());
  for (const int64_t id : stretch.inputs) twins[id] = copier.add(graph.value(id)->name, *graph.value(id));

  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (std::ranges::none_of(node.outputs,
                             [&](const Value* output) { return is_needed[output->id] && !twins[output->id]; }))
      continue;
    nodes.push_back(&node);
    for (const Value* input : node.inputs)
      if (input) is_needed[input->id] = true;
  }
  for (const Node* node : nodes | std::views::reverse) {
    std::vector<Value*> inputs;
    for (const Value* input : node->inputs) {
      if (input && !twins[input->id]) twins[input->id] = add_constant_like(own, *input);
      inputs.push_back(input ? twins[input->id] : nullptr);
    }
    const Node& copy = add_node_like(own, *node, node->op, std::move(inputs));
    for (size_t index = 0; index < copy.outputs.size(); ++index) twins[node->outputs[index]->id] = copy.outputs[index];
  }
  for (const int64_t id : stretch.outputs) own.add_output(formatted("{}", id), twins[id]);
  for (Exposed& shown : exposed) shown.value = twins[shown.value]->id;
  program_ = std::make_unique<Program>(own, CompileOptions{.threads = threads, .exposed = std::move(exposed)});
}

void StretchProgram::run(Values& values, const RunHooks& hooks) const {
  std::vector<Tensor> inputs;
  inputs.reserve(stretch_.inputs.size());
  Values still_read;
  for (const int64_t id : stretch_.inputs) inputs.push_back(still_read[id] = values.at(id));
  values = std::move(still_read);
  for (size_t index = 0; Tensor& output : program_->run(inputs, hooks))
    values[stretch_.outputs[index++]] = std::move(output);
}

}  // namespace qfuse
