#include "quantize/selection.hpp"

#include "base/name_pattern.hpp"
#include "base/near_names.hpp"
#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/pool.hpp"
#include "ops/shape.hpp"
#include "passes/attention.hpp"

namespace qfuse {
namespace {

using namespace ops;
using Kind = Multiplication::Kind;

/// A smaller table adds little to the file.
constexpr int64_t large_table = 1 << 18;

/// x * x or x * f(x) is one activation, not a product of two tensors.
bool is_function_of_one_value(const Node& node) {
  const auto comes_from = [](const Value* value, const Value* source) {
    while (value != source && value->producer && as_activation(*value->producer)) value = value->producer->input(0);
    return value == source;
  };
  return node.op.is<Mul>() && (comes_from(node.input(0), node.input(1)) || comes_from(node.input(1), node.input(0)));
}

/// Whether nothing but moves and arithmetic come between the node and a softmax.
bool makes_logits(const Node& node) {
  for (const Value* value = node.output();;) {
    const auto reader =
        std::ranges::find_if_not(value->readers, [](const Node* next) { return next->op.is<ShapeOf>(); });
    if (reader == value->readers.end()) return false;
    const Op& op = (*reader)->op;
    if (!op.is_view() && !op.is<Add, Sub, Mul, Div, Where>()) return op.is<Softmax, LogSoftmax>();
    value = (*reader)->output();
  }
}

/// Whether a node that doesn't multiply can work on bytes.
bool takes_bytes(const Node& node) {
  if (node.outputs.size() != 1 || node.output()->type.dtype != DType::f32 || !depends_on_data(node.output()))
    return false;
  // One side may be a mask, whose huge values no range can hold.
  if (node.op.is<Add, Sub>() && makes_logits(node)) return false;
  if (node.op.is<Add, Sub, Mul, Concat>())
    return std::ranges::none_of(node.inputs, [](const Value* input) { return static_cast<bool>(input->constant); }) &&
           !is_function_of_one_value(node);
  if (node.op.is<BatchNormalization>()) return as_affine(node).has_value();
  return node.op.is<Relu, MaxPool, GlobalMaxPool, AveragePool, GlobalAveragePool, Transpose>() || node.op.reshapes() ||
         is_embedding(node);
}

/// A product that makes a softmax's logits, or weighs with its scores. With one range for each side, both lose far more
/// to rounding than a layer does.
bool is_attention(const Node& product) { return softmax_before(product) || makes_logits(product); }

/// Also where it is given for what the value is a view of.
bool has_given_range(const Value* value, const Recipe& recipe) {
  while (!recipe.ranges.contains(value->name) && value->producer && value->producer->op.is_view())
    value = value->producer->input(0);
  return recipe.ranges.contains(value->name);
}

/// Such a layer's product with its data is under a quarter of its work, and each of those few weights counts for much.
bool has_few_inputs(const Multiplication& recurrent) {
  return 3 * recurrent.weights().shape().back() < recurrent.node->input(2)->constant.shape().back();
}

void scale_tokens(std::vector<Multiplication>& layers, const Recipe& recipe) {
  std::set<const Node*> joined;
  for (Multiplication& layer : layers) {
    if (layer.is_int8_layer() && !layer.node->op.is<Conv>() && !has_given_range(layer.data(), recipe))
      layer.kind = Kind::token_layer;
    const Node* scores = layer.is_int8_of(Kind::product) ? attention_scores(*layer.node) : nullptr;
    if (scores && joined.insert(scores).second) layer = {.node = layer.node, .kind = Kind::attention, .scores = scores};
  }
  std::erase_if(layers, [&](const Multiplication& layer) { return joined.contains(layer.node); });
}

void add_large_tables(std::vector<Multiplication>& layers, const Graph& graph) {
  for (auto next = layers.begin(); const Node& node : graph.nodes())
    if (next != layers.end() && next->node == &node)
      ++next;
    else if (is_embedding(node) && node.input(0)->constant.size() >= large_table)
      next = std::next(layers.insert(next, {&node, Kind::table}));
}

/// Any of the nodes that were folded into a node names it.
bool is_named(const Node& node, std::span<const std::string> patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(node.origins, [&](const std::string& name) { return matches_pattern(name, pattern); });
  });
}

/// A layer's step also covers the activations and the add behind it, so naming one of those names the layer.
bool is_step_named(const Node* node, std::span<const std::string> patterns) {
  while (!is_named(*node, patterns)) {
    const std::vector<Node*>& readers = node->output()->readers;
    if (readers.size() != 1 || !(as_activation(*readers[0]) || as_affine(*readers[0]) || is_residual_add(*readers[0])))
      return false;
    node = readers[0];
  }
  return true;
}

void check_exclusions(const Graph& graph, const Recipe& recipe) {
  std::vector<std::string> names;
  std::set<std::string_view> operators;
  for (const Node& node : graph.nodes()) {
    names.insert(names.end(), node.origins.begin(), node.origins.end());
    operators.insert(node.op.name());
  }
  for (const std::string& pattern : recipe.keep_float)
    if (std::ranges::none_of(names, [&](const std::string& name) { return matches_pattern(name, pattern); }))
      fail("no node is named '{}', so it cannot be kept in float{}", pattern, suggest_near(pattern, names));
  for (const std::string& op : recipe.keep_float_ops)
    if (!operators.contains(op))
      fail("no node is a '{}', so none can be kept in float; the model's operators are {}", op, join(operators));
}

void add_other(Selection& selection, const Node& node) {
  selection.others.insert(&node);
  if (is_embedding(node)) selection.tables.push_back(&node);
}

}  // namespace

bool is_embedding(const Node& node) {
  const auto* gather = node.op.as<Gather>();
  if (gather == nullptr) return false;
  const Tensor& table = node.input(0)->constant;
  return table && table.dtype() == DType::f32 && table.rank() == 2 && table.size() > 0 &&
         normalize_axis(gather->axis, 2) == 0 && all_finite(table.elements<float>());
}

const Node* softmax_before(const Node& node) {
  if (!node.op.is<MatMul>() || node.input(0)->constant || node.input(1)->constant) return nullptr;
  if (const std::optional<AttentionPath> path = attention_path(node)) return path->softmax;
  for (const Value* factor : node.inputs) {
    while (factor->producer && factor->producer->op.is_view()) factor = factor->producer->input(0);
    if (factor->producer && factor->producer->op.is<Softmax>()) return factor->producer;
  }
  return nullptr;
}

bool is_transformer(const Graph& graph) { return std::ranges::any_of(graph.nodes(), softmax_before); }

Selection select_by_recipe(const Graph& original, const Graph& prepared, const Recipe& recipe) {
  check_exclusions(original, recipe);
  const auto is_listed = [&](const Node& node) {
    return std::ranges::count(recipe.keep_float_ops, node.op.name()) > 0;
  };
  // Preparing turns some layers into other operators, and keeps their names.
  std::set<std::string> listed_layers;
  for (const Node& node : original.nodes())
    if ((multiplies(node) || is_embedding(node)) && is_listed(node)) listed_layers.insert(node.name);

  Selection selection{find_multiplications(prepared)};
  if (recipe.scales_tokens() && is_transformer(prepared)) scale_tokens(selection.layers, recipe);
  if (recipe.scales_tokens() && std::ranges::any_of(selection.layers, &Multiplication::is_int8))
    add_large_tables(selection.layers, prepared);
  const auto is_excluded = [&](const Node* node) {
    return node && (listed_layers.contains(node->name) || is_step_named(node, recipe.keep_float));
  };
  for (Multiplication& layer : selection.layers)
    if (is_excluded(layer.node) || is_excluded(layer.scores))
      layer.why_float = "it was asked for";
    else if (recipe.mode == Mode::smart && layer.kind == Kind::product && is_attention(*layer.node))
      layer.why_float = "only the full mode rounds attention to fixed ranges";
    else if (recipe.mode == Mode::smart && layer.is_int8_of(Kind::recurrent))
      layer.keeps_data_float = has_few_inputs(layer) && !has_given_range(layer.data(), recipe);
  for (const Node& node : prepared.nodes()) {
    if (multiplies(node)) continue;
    if (is_listed(node) || is_named(node, recipe.keep_float))
      selection.kept_float.insert(&node);
    else if (recipe.mode == Mode::full && takes_bytes(node))
      add_other(selection, node);
  }
  return selection;
}

Selection select_by_name(const Graph& prepared, const std::set<std::string>& names) {
  Selection selection{find_multiplications(prepared)};
  for (Multiplication& layer : selection.layers)
    if (!names.contains(layer.node->name)) layer.why_float = "it was not asked for";
  for (const Node& node : prepared.nodes())
    if (!names.contains(node.name))
      selection.kept_float.insert(&node);
    else if (takes_bytes(node))
      add_other(selection, node);
  return selection;
}

}  // namespace qfuse
