#include <numeric>
#include <utility>

#include "ops/checks.hpp"
#include "ops/elementwise.hpp"
#include "ops/loops.hpp"
#include "ops/normalization.hpp"
#include "ops/reduce.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

std::vector<int64_t> axes_from(int64_t first, int64_t rank) {
  std::vector<int64_t> axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// The mean of `source` along `axes`, which it keeps.
struct Mean {
  Value* source;
  std::vector<int64_t> axes;
};

std::optional<Mean> as_mean(const Value* value) {
  const int64_t rank = value->type.rank();
  if (const Node* pool = made_by<GlobalAveragePool>(value); pool && rank > 2)
    return Mean{pool->input(0), axes_from(2, rank)};
  const Node* node = made_by<ReduceMean>(value);
  if (!node || !node->input(1) || !node->input(1)->constant || node->input(0)->type.rank() != rank) return std::nullopt;
  Mean mean{node->input(0), normalize_axes(node->input(1)->constant.to_vector<int64_t>(), rank)};
  if (mean.axes.empty()) return std::nullopt;
  std::ranges::sort(mean.axes);

  // Old exporters flatten the last axes first.
  const Node* reshape = mean.source->producer;
  if (!reshape || !reshape->op.reshapes() || reshape->input(0)->type.rank() != rank ||
      mean.axes != axes_from(mean.axes[0], rank))
    return mean;
  const Dims& kept = value->type.shape;
  const auto first = std::ranges::mismatch(kept, reshape->input(0)->type.shape).in1;
  if (first == kept.end() || std::count(first, kept.end(), 1) != kept.end() - first) return mean;
  return Mean{reshape->input(0), axes_from(first - kept.begin(), rank)};
}

Value* root_of(const Value* square) {
  if (const Node* product = made_by<Mul>(square); product && product->input(0) == product->input(1))
    return product->input(0);
  const Node* power = made_by<Pow>(square);
  return power && scalar_of(power->input(1)) == 2 ? power->input(0) : nullptr;
}

/// For a value less its mean.
std::optional<Mean> as_deviation(const Value* value) {
  const Node* difference = made_by<Sub>(value);
  const std::optional<Mean> mean = difference ? as_mean(difference->input(1)) : std::nullopt;
  return mean && mean->source == difference->input(0) ? mean : std::nullopt;
}

constexpr Var epsilon{4};

/// x / sqrt(y + epsilon), where y is the mean of x², and x may be a deviation from a mean itself.
Value* formula_to_norm(Match& m) {
  const std::optional<Mean> variance = as_mean(m[y]);
  const std::optional<float> added = scalar_of(m[epsilon]);
  Value* squared = variance ? root_of(variance->source) : nullptr;
  if (!squared || !added || !writes_float(m.root()) || m[x]->type.rank() != m.root().output()->type.rank() ||
      !depends_on_data(m[x]))
    return nullptr;
  const auto source_of = [&](const Value* value) {
    const std::optional<Mean> mean = as_deviation(value);
    return mean && mean->axes == variance->axes ? mean->source : nullptr;
  };
  Value* source = source_of(m[x]);
  const bool centers = source && source == source_of(squared);
  if (!centers && squared != m[x]) return nullptr;
  return m.emit(Normalize{variance->axes, *added, centers}, {centers ? source : m[x]});
}

/// PyTorch's GroupNorm: an instance norm of the image with one channel for each group.
Value* instances_to_groups(Match& m) {
  Normalize norm = op_of<Normalize>(m.node(inner));
  const Dims& image = m[x]->type.shape;
  const Dims& grouped = m[inner]->type.shape;
  if (image.size() < 3 || image != m.root().output()->type.shape || !norm.spans_image(std::ssize(grouped)) ||
      norm.groups > 0 || (norm.epilogue.channels() > 0 && norm.channel_axis != 1) || grouped[0] != image[0] ||
      !all_constant({image[1], grouped[1]}) || grouped[1] == 0 || image[1].value() % grouped[1].value() != 0)
    return nullptr;
  norm.axes = axes_from(2, std::ssize(image));
  norm.groups = grouped[1].value();
  for (std::vector<float>* constants : {&norm.epilogue.scale, &norm.epilogue.bias})
    for (const float constant : std::exchange(*constants, {}))
      constants->insert(constants->end(), image[1].value() / norm.groups, constant);
  return m.emit(m.node(inner), norm, {m[x]});
}

/// Without its scale and its bias, and with `channel_axis` at the axis that those may join it along.
std::optional<Normalize> as_norm(const Node& node) {
  if (!node.op.is<LayerNormalization, InstanceNormalization, GroupNormalization>() || !writes_float(node))
    return std::nullopt;
  const int64_t rank = node.input(0)->type.rank();
  if (const auto* layer = node.op.as<LayerNormalization>())
    return Normalize{.axes = axes_from(normalize_axis(layer->axis, rank), rank),
                     .epsilon = layer->epsilon,
                     .channel_axis = rank - 1};
  if (rank < 3 || !node.input(1)->constant || !node.input(2)->constant) return std::nullopt;
  const auto* group = node.op.as<GroupNormalization>();
  return Normalize{.axes = axes_from(2, rank),
                   .epsilon = group ? group->epsilon : op_of<InstanceNormalization>(node).epsilon,
                   .groups = group ? group->num_groups : 0,
                   .channel_axis = 1};
}

/// No rule can match a LayerNormalization, which has several outputs.
void replace_operator(Rewriter& rewriter, const Node& node, Normalize norm) {
  const auto add = [&](Op op, std::vector<Value*> inputs) {
    Node& added = rewriter.graph().add_node(std::move(op), std::move(inputs), node.name, &node);
    added.origins = node.origins;
    return added.output();
  };
  const auto is_per_channel = [&](const Value* value) {
    return !value || !node.op.is<LayerNormalization>() ||
           (norm.axes.size() == 1 && value->constant && axis_of(value->constant, norm.axes[0] + 1) == norm.axes[0]);
  };
  Value* scale = node.input(1);
  Value* bias = node.input(2);
  if (is_per_channel(scale) && is_per_channel(bias)) {
    norm.epilogue.scale = scale->constant.to_vector<float>();
    norm.epilogue.bias = bias ? bias->constant.to_vector<float>() : std::vector(norm.epilogue.scale.size(), -0.0F);
    scale = bias = nullptr;
  }
  Value* result = add(norm, {node.input(0)});
  if (scale) result = add(Mul{}, {result, scale});
  if (bias) result = add(Add{}, {result, bias});
  rewriter.replace(node.output(), result);
}

bool is_inverse(const Node& node) {
  return node.op.is<Reciprocal>() || (node.op.is<Pow>() && scalar_of(node.input(1)) == -1);
}
bool divides_one(const Node& node) { return node.op.is<Div>() && scalar_of(node.input(0)) == 1; }
bool is_root(const Node& node) { return as_activation(node) == Stage{Stage::Kind::sqrt}; }
bool is_inverse_root(const Node& node) { return as_activation(node) == Stage{Stage::Kind::power, -0.5F}; }

}  // namespace

void select_norms(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  const auto is_used = [&](const Value* value) { return !value->readers.empty() || graph.is_output(value); };
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    const Node& node = *next++;
    const std::optional<Normalize> norm = as_norm(node);
    if (norm && std::ranges::none_of(std::span(node.outputs).subspan(1), is_used) && depends_on_data(node.input(0)))
      replace_operator(rewriter, node, *norm);
  }

  const auto variance = [] { return op<Add>(y, epsilon).commutative(); };
  const auto times = [](Pattern factor) { return op<Mul>(x, std::move(factor)).commutative(); };
  static const Rule rules[] = {
      {fusion::norm_formula, op<Div>(x, node(is_root, variance())), formula_to_norm},
      {fusion::norm_formula, times(node(is_inverse, node(is_root, variance()))), formula_to_norm},
      {fusion::norm_formula, times(node(divides_one, inner, node(is_root, variance()))), formula_to_norm},
      {fusion::norm_formula, times(node(is_inverse_root, variance())), formula_to_norm},
      {fusion::norm_formula, node(is_reshape, op<Normalize>(node(is_reshape, x)).as(inner)), instances_to_groups},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
