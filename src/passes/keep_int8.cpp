#include "ops/movement.hpp"
#include "ops/quantized.hpp"
#include "ops/shape.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// Quantizing is elementwise and never reverses an order, so it commutes exactly with moving elements and with taking
// their maximum.
namespace qfuse::passes {
namespace {

using namespace ops;

bool keeps_all_elements(const Node& node) { return node.op.reshapes() || node.op.is<Transpose>(); }

/// Notes the fusion on the operator that now runs in INT8, which is what a reader of the plan looks at.
Value* marked(Value* value, std::string_view fusion) {
  merge_names(value->producer->fusions, {std::string(fusion)});
  return value;
}

/// op(dequantize(x)) = dequantize(op(x))
template <const std::string_view& fusion>
Value* sink_dequantize(Match& m) {
  return m.emit(m.node(inner), Pointwise{}, {marked(m.emit(m.root().op, inputs_with(m.root(), m[x])), fusion)});
}

/// The same for each Split, whose several outputs no rule can match. Returns whether there was one.
bool sink_through_splits(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  bool changed = false;
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& split = *next++;
    Node* source = split.op.is<Split>() ? split.input(0)->producer : nullptr;
    if (source == nullptr || !is_dequantize(*source)) continue;
    Node& bytes = graph.add_node(split.op, inputs_with(split, source->input(0)), split.name, &split);
    bytes.origins = split.origins;
    merge_names(bytes.origins, source->origins);
    marked(bytes.output(), fusion::int8_reshape);
    for (size_t index = 0; Value* part : split.outputs) {
      Value* stored = bytes.outputs[index++];
      if (!part->readers.empty() || graph.is_output(part))
        graph.replace(part, graph.add_node(Pointwise{}, {stored}, source->name, &split).output());
    }
    graph.remove(split);
    if (graph.is_unused(*source)) graph.remove(*source);
    changed = true;
  }
  return changed;
}

/// quantize(op(x)) = op(quantize(x))
Value* hoist_quantize(Match& m) {
  const Node& moved = m.node(inner);
  return m.emit(moved, moved.op, inputs_with(moved, m.emit(m.root().op, {m[x]})));
}

/// What a Pad fills in, if that is a constant. Zero stands for nothing too.
std::optional<float> filling_of(const Node& pad) {
  return op_of<Pad>(pad).mode == "constant" && pad.input(2) ? scalar_of(pad.input(2)) : 0;
}

Value* pad_bytes(Match& m, const Node& pad, Value* bytes, float filling) {
  std::vector<Value*> inputs = inputs_with(pad, bytes);
  inputs.resize(std::max<size_t>(inputs.size(), 3));
  inputs[2] = m.constant(Tensor::scalar(bytes->type.quantization.value().quantize(filling)));
  return marked(m.emit(pad, pad.op, inputs), fusion::int8_reshape);
}

Value* sink_through_pad(Match& m) {
  return filling_of(m.root()) == 0 ? m.emit(m.node(inner), Pointwise{}, {pad_bytes(m, m.root(), m[x], 0)}) : nullptr;
}

Value* hoist_through_pad(Match& m) {
  const std::optional<float> filling = filling_of(m.node(inner));
  return filling ? pad_bytes(m, m.node(inner), m.emit(m.root().op, {m[x]}), *filling) : nullptr;
}

Value* sink_through_concat(Match& m) {
  std::vector<Value*> parts;
  for (const Value* part : m.root().inputs) {
    if (part->producer == nullptr || !is_dequantize(*part->producer)) return nullptr;
    parts.push_back(part->producer->input(0));
    if (parts.back()->type.quantization != m[x]->type.quantization) return nullptr;
  }
  return m.emit(m.node(inner), Pointwise{}, {marked(m.emit(m.root().op, parts), fusion::int8_concat)});
}

/// Each part is brought to the output's scale: by its producer if it can be, else by a requantize.
Value* hoist_through_concat(Match& m) {
  const Node& concat = m.node(inner);
  // No producer could take the rounding here, and one pass over the whole beats one over each thin slice.
  const auto is_slice = [](const Value* part) { return part->producer && part->producer->op.is<Slice>(); };
  if (std::ranges::all_of(concat.inputs, is_slice)) return nullptr;
  std::vector<Value*> parts;
  for (size_t i = 0; i < concat.inputs.size(); ++i) {
    const size_t first = std::ranges::find(concat.inputs, concat.inputs[i]) - concat.inputs.begin();
    parts.push_back(first < i ? parts[first] : m.emit(m.root().op, {concat.inputs[i]}));
  }
  return m.emit(concat, concat.op, parts);
}

Value* requantize(Match& m) {
  return m[x]->type.quantization == m.root().output()->type.quantization ? m[x] : m.emit(m.root().op, {m[x]});
}

/// Rows that are rounded already must go through that rounding, so only the table's own bytes can take another.
Value* quantize_rows(Match& m) {
  Embedding embedding = op_of<Embedding>(m.node(inner));
  if (embedding.output && std::vector{*embedding.output} != embedding.meanings) return nullptr;
  embedding.output = m.root().output()->type.quantization;
  return m.emit(m.node(inner), embedding, m.node(inner).inputs);
}

}  // namespace

void keep_int8(Rewriter& rewriter, bool through_splits) {
  const auto dequantized = [] { return node(is_dequantize, x).as(inner).shared(); };
  static const Rule rules[] = {
      {fusion::int8_reshape, node(is_view, dequantized()), sink_dequantize<fusion::int8_reshape>},
      {fusion::int8_reshape, node(is_nearest_resize, dequantized()), sink_dequantize<fusion::int8_reshape>},
      {fusion::int8_pool, node(is_max_pool, dequantized()), sink_dequantize<fusion::int8_pool>},
      {fusion::int8_concat, op<Concat>(dequantized()), sink_through_concat},
      {fusion::int8_reshape, node(converts_to_bytes, node(keeps_all_elements, x).as(inner)), hoist_quantize},
      {fusion::int8_reshape, node(is_quantize, node(is_nearest_resize, x).as(inner)), hoist_quantize},
      {fusion::int8_pool, node(is_quantize, node(is_max_pool, x).as(inner)), hoist_quantize},
      {fusion::int8_concat, node(is_quantize, op<Concat>().as(inner)), hoist_through_concat},
      {fusion::int8_reshape, op<Pad>(dequantized()), sink_through_pad},
      {fusion::int8_reshape, node(is_quantize, op<Pad>(x).as(inner)), hoist_through_pad},
      {{}, node(is_quantize, dequantized()), requantize},
      {fusion::fold_requantize, node(converts_to_bytes, op<Embedding>().as(inner)), quantize_rows},
  };
  rewriter.apply(rules);
  while (through_splits && sink_through_splits(rewriter)) rewriter.apply(rules);
}

}  // namespace qfuse::passes
