#include "graph/copying.hpp"
#include "graph/folding.hpp"
#include "ops/control.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "ops/recurrent.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"

namespace qfuse::passes {
namespace {

bool dequantizes_weights(const Node& node) {
  const auto reads_its_bytes = [&](const Node* reader) {
    if (reader->op.is<ops::Conv, ops::Gemm, ops::MatMul>()) return reader->input(1) == node.output();
    if (reader->op.is<ops::LSTM, ops::GRU, ops::RNN>())
      return (reader->input(ops::Recurrent::weights) == node.output() ||
              reader->input(ops::Recurrent::recurrence_weights) == node.output()) &&
             holds_recurrent_bytes(node.output());
    return reader->input(0) == node.output() && looks_up_bytes(*reader);
  };
  return node.op.is<ops::DequantizeLinear>() && is_8_bit_integer(node.input(0)->type.dtype) &&
         std::ranges::any_of(node.output()->readers, reads_its_bytes);
}

/// A table that others read too, such as tied weights, gets a second DequantizeLinear, so that theirs can be folded.
void set_lookups_apart(Graph& graph, const Node& dequantize) {
  std::vector<Node*> lookups = dequantize.output()->readers;
  if (std::erase_if(lookups, [](const Node* reader) { return !looks_up_bytes(*reader); }) == 0 || lookups.empty())
    return;
  Node& second = graph.add_node(dequantize.op, dequantize.inputs, dequantize.name, &dequantize);
  second.origins = dequantize.origins;
  for (Node* lookup : lookups) graph.set_input(*lookup, 0, second.output());
}

std::vector<Tensor> folded_outputs(const Node& node, bool weights_too) {
  const auto is_constant = [](const Value* input) { return !input || input->constant; };
  const bool may_fold = std::ranges::all_of(node.inputs, is_constant) && (weights_too || !dequantizes_weights(node));
  if (node.outputs.empty() || (!may_fold && !node.output()->contents)) return {};
  std::vector<Fact> outputs;
  outputs.reserve(node.outputs.size());
  for (const Value* output : node.outputs) outputs.push_back(*output);
  return in_context([&] { return to_string(node); },
                    [&] {
                      // Its sizes may follow from constants that have only just been folded.
                      if (may_fold && !all_constant(outputs[0].type.shape)) outputs = node.op.infer(node.operands());
                      return constant_outputs(node.op, node.operands(), outputs);
                    });
}

/// Puts the branch that an If always takes in its place. Returns the first node that may be new.
std::list<Node>::iterator take_branch(Rewriter& rewriter, Node& node, const Graph& branch) {
  Graph& graph = rewriter.graph();
  const auto after = std::next(node.position);
  const size_t before = graph.nodes().size();
  const std::vector<Value*> results =
      follow<Value*>(branch, std::span(node.inputs).subspan(1), constant_copier(graph), node_copier(graph, &node));
  const auto first = std::prev(node.position, static_cast<ptrdiff_t>(graph.nodes().size() - before));
  const bool adds_nodes = first != node.position;
  for (size_t i = 0; i < results.size(); ++i) graph.replace(node.outputs[i], results[i]);
  graph.remove(node);
  return adds_nodes ? first : after;
}

}  // namespace

void fold_constants(Rewriter& rewriter, bool weights_too) {
  Graph& graph = rewriter.graph();
  if (!weights_too) transpose_quantized_weights(rewriter);
  bool has_dead_ends = false;
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    if (const Graph* branch = ops::known_branch(node.op, node.operands())) {
      next = take_branch(rewriter, node, *branch);
      has_dead_ends = true;
      continue;
    }
    if (node.op.is<ops::DequantizeLinear>()) set_lookups_apart(graph, node);
    const std::vector<Tensor> results = folded_outputs(node, weights_too);
    const std::vector<Value*> outputs = node.outputs;
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(outputs[i], graph.add_constant(results[i]));
  }
  if (has_dead_ends) graph.remove_unused();
}

}  // namespace qfuse::passes
