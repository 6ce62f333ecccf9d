#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "ops/recurrent.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"

namespace qfuse::passes {
namespace {

// A small file must not fill the memory as it loads. Larger results wait for a plan that needs them.
constexpr int64_t max_added_elements = 1 << 24;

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

bool can_fold(const Node& node, bool weights_too) {
  if (!node.op.can_evaluate()) return false;
  int64_t added = 0;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    if (!input->constant) return false;
    added -= input->constant.size();
  }
  for (const Value* output : node.outputs) {
    if (!all_constant(output->type.shape)) return false;
    added += element_count(to_shape(output->type.shape));
  }
  return added <= max_added_elements && (weights_too || !dequantizes_weights(node));
}

std::vector<Tensor> constant_outputs(const Node& node, bool weights_too) {
  if (node.outputs.size() == 1)
    if (Tensor sizes = node.output()->contents_as_tensor()) return {sizes};
  if (!can_fold(node, weights_too)) return {};
  std::vector<Tensor> inputs;
  inputs.reserve(node.inputs.size());
  for (const Value* input : node.inputs) inputs.push_back(input ? input->constant : Tensor());
  return in_context([&] { return to_string(node); }, [&] { return node.op.evaluate(inputs); });
}

}  // namespace

void fold_constants(Rewriter& rewriter, bool weights_too) {
  Graph& graph = rewriter.graph();
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    const Node& node = *next++;
    if (node.op.is<ops::DequantizeLinear>()) set_lookups_apart(graph, node);
    const std::vector<Tensor> results = constant_outputs(node, weights_too);
    const std::vector<Value*> outputs = node.outputs;
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(outputs[i], graph.add_constant(results[i]));
  }
}

}  // namespace qfuse::passes
