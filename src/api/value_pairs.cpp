#include "api/value_pairs.hpp"

#include <algorithm>
#include <map>

#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "quantize/channel_scales.hpp"

namespace qfuse {
namespace {

bool is_layer(const Node& node) { return node.op.is<ops::Conv, ops::Gemm, ops::MatMul>(); }

/// Values that are in memory anyway, so that exposing them leaves the fusions alone.
bool is_between_layers(const Value* value) {
  return std::ranges::any_of(
      value->readers, [](const Node* reader) { return reader->op.is<ops::QuantizeLinear>() || is_layer(*reader); });
}

/// The values that depend on the inputs, in the order in which they are computed.
std::vector<const Value*> activations(const Graph& graph) {
  std::vector<bool> varies(graph.value_count());
  for (const Value* input : graph.inputs()) varies[input->id] = true;
  std::vector<const Value*> values;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](const Value* input) { return input && varies[input->id]; })) continue;
    for (const Value* output : node.outputs) {
      varies[output->id] = true;
      values.push_back(output);
    }
  }
  return values;
}

bool fit_each_other(const Value* a, const Value* b) {
  return a->type.dtype == DType::f32 && b->type.dtype == DType::f32 && a->type.is_ranked_tensor() &&
         b->type.is_ranked_tensor() && std::ranges::equal(a->type.shape, b->type.shape, std::not_fn(never_equal));
}

template <class Op>
const Value* result_of_reader(const Value* value) {
  if (!value) return nullptr;
  const auto reader = std::ranges::find_if(value->readers, [](const Node* node) { return node->op.is<Op>(); });
  return reader == value->readers.end() ? nullptr : (*reader)->output();
}

/// Other quantizers drop a Relu or a Clip whose work the rounding does. What is left may have the name of either its
/// input or its result, and only its result is the same in both graphs.
const Value* with_clamp_of(const Value* value, const Value* other) {
  const auto clamps = [](const Node* node) { return node->op.is<ops::Relu, ops::Clip>(); };
  if (value->readers.size() == 1 && clamps(value->readers[0]) && other->producer->op.is<ops::DequantizeLinear>() &&
      std::ranges::none_of(other->readers, clamps))
    return value->readers[0]->output();
  const Value* rounded = result_of_reader<ops::DequantizeLinear>(result_of_reader<ops::QuantizeLinear>(value));
  return rounded && clamps(other->producer) && !clamps(value->producer) ? rounded : value;
}

std::map<std::string_view, const Value*> by_original_name(const Graph& graph) {
  constexpr std::string_view stored = "_quantized";
  std::map<std::string_view, const Value*> floats;
  std::map<std::string_view, const Value*> bytes;  // Files with QLinear operators have only these.
  for (const Value* value : activations(graph)) {
    const std::string_view name = original_name(graph, *value);
    if (value->type.dtype == DType::f32 && !name.empty()) floats.emplace(name, value);
    if (const Value* real = result_of_reader<ops::DequantizeLinear>(value); real && name.ends_with(stored))
      bytes.emplace(name.substr(0, name.size() - stored.size()), real);
  }
  floats.merge(bytes);
  return floats;
}

/// The data of each layer, by the shape of its weights and its place among those of that shape.
std::map<Shape, std::vector<const Value*>> data_by_weights(const Graph& graph) {
  std::map<Shape, std::vector<const Value*>> data;
  for (const Node& node : graph.nodes()) {
    if (!is_layer(node) || !node.input(1)->type.has_rank) continue;
    Shape shape;
    for (const Dim& size : node.input(1)->type.shape) shape.push_back(size.is_constant() ? size.value() : -1);
    if (shape.size() == 2) std::ranges::sort(shape);  // A Gemm may transpose them.
    data[shape].push_back(node.input(0));
  }
  return data;
}

/// For files whose values were all renamed.
std::map<const Value*, const Value*> twins_by_weights(const Graph& first, const Graph& second) {
  std::map<const Value*, const Value*> twins;
  std::map<Shape, std::vector<const Value*>> theirs = data_by_weights(second);
  for (const auto& [shape, ours] : data_by_weights(first))
    for (size_t i = 0; i < ours.size() && ours.size() == theirs[shape].size(); ++i)
      twins.emplace(ours[i], theirs[shape][i]);
  return twins;
}

}  // namespace

std::string_view original_name(const Graph& graph, const Value& value) {
  std::string_view name = value.name;
  if (name.ends_with(divided_suffix) && Divisors::load(graph, value)) name.remove_suffix(divided_suffix.size());
  return name;
}

ValuePairs pair_values(const Graph& first, const Graph& second) {
  std::map<std::string_view, const Value*> by_name = by_original_name(second);
  std::map<const Value*, const Value*> by_weights = twins_by_weights(first, second);
  for (const Graph::Output& output : first.outputs())
    if (const auto twin = std::ranges::find(second.outputs(), output.name, &Graph::Output::name);
        twin != second.outputs().end())
      by_weights[output.value] = twin->value;
  ValuePairs named;
  ValuePairs placed;
  for (const Value* value : activations(first)) {
    if (const auto twin = by_weights.find(value); twin != by_weights.end() && fit_each_other(value, twin->second))
      placed.emplace_back(*twin);
    const auto twin = by_name.extract(original_name(first, *value));
    if (twin && fit_each_other(value, twin.mapped()) &&
        (first.is_output(value) || is_between_layers(value) || is_between_layers(twin.mapped())))
      named.emplace_back(with_clamp_of(value, twin.mapped()), with_clamp_of(twin.mapped(), value));
  }
  const auto repeats = std::ranges::unique(named, {}, &ValuePairs::value_type::first);
  named.erase(repeats.begin(), repeats.end());
  return 2 * named.size() >= placed.size() ? named : placed;
}

}  // namespace qfuse
