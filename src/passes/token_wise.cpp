#include "passes/token_wise.hpp"

#include "graph/copying.hpp"
#include "ops/checks.hpp"
#include "ops/internal.hpp"
#include "ops/logic.hpp"
#include "ops/loops.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/quantized.hpp"
#include "ops/ranking.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "ops/tokens.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// The first axis behind the batch and the tokens.
constexpr int64_t features = 2;

bool has_constant_parameters(const Node& node) {
  return std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant_or_absent);
}

std::vector<int64_t> list_of(const Node& node, size_t input) {
  return node.input(input)->constant.to_vector<int64_t>();
}

std::vector<int64_t> sliced_axes(const Node& slice) {
  return axes_or_first(slice.operands(), 3, slice.input(1)->constant.size());
}

template <class... Ops>
std::optional<int64_t> axis_of_any(const Op& op) {
  std::optional<int64_t> axis;
  ((op.is<Ops>() && (axis = op.as<Ops>()->axis)), ...);
  return axis;
}

template <class... Ops>
std::optional<std::vector<int64_t>> reduced_axes(const Node& node) {
  std::optional<std::vector<int64_t>> axes;
  ((node.op.is<Ops>() && (axes = op_of<Ops>(node).axes(node.operands()))), ...);
  return axes;
}

/// The axes along which the node mixes elements or has constants. Absent for an operator that is not known here.
std::optional<std::vector<int64_t>> special_axes(const Node& node) {
  using Axes = std::vector<int64_t>;
  const Op& op = node.op;
  const int64_t rank = node.input(0)->type.rank();
  if (const auto* pointwise = op.as<Pointwise>())
    return pointwise->epilogue.channels() > 0 ? Axes{pointwise->channel_axis} : Axes{};
  if (const auto* bytes = op.as<MapBytes>()) return bytes->map.is_per_channel() ? Axes{bytes->channel_axis} : Axes{};
  if (broadcasts(node)) return Axes{};
  if (const auto* layer = op.as<Layer>()) return Axes{layer->channel_axis(rank)};
  if (op.is<QuantizeRows, Attend>()) return Axes{rank - 1};
  if (const auto* norm = op.as<Normalize>())
    return Axes{norm->axes[0], norm->groups > 0 ? 1 : norm->epilogue.channels() > 0 ? norm->channel_axis : features};
  if (const auto* concat = op.as<Concat>()) return Axes{normalize_axis(concat->axis, rank)};
  if (!has_constant_parameters(node)) return std::nullopt;
  if (op.is<Slice>()) return sliced_axes(node);
  if (const auto axis = axis_of_any<RoundRows, Softmax, LogSoftmax, Split, Gather, ArgMax>(op))
    return Axes{normalize_axis(*axis, rank)};
  return reduced_axes<ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL2, ReduceSumSquare>(node);
}

bool takes_shape(const Node& node) { return node.op.reshapes() || node.op.is<Expand>(); }

Dims features_of(const Value* value) { return {value->type.shape.begin() + features, value->type.shape.end()}; }

bool has_addend(const Node& node) {
  if (const auto* layer = node.op.as<Layer>()) return layer->epilogue.has_addend();
  return node.op.is<Normalize>() && node.inputs.size() > 1;
}

}  // namespace

bool broadcasts(const Node& node) {
  return node.op.is<Pointwise, Add, Sub, Mul, Div, Pow, Sum, Min, Max, Erf, Round, Cast, Relabel, DynamicDequantize,
                    Where, Equal, Less, Greater, Not, And, Or>();
}

bool is_token_wise(const Node& node) {
  if (node.inputs.empty() || node.outputs.empty() || node.op.is_deferred()) return false;
  const Dims& shape = node.output()->type.shape;
  if (std::ssize(shape) < features) return false;
  if (takes_shape(node)) {
    const Dims& before = node.input(0)->type.shape;
    const bool is_aligned = node.op.is<Expand>() ? before.size() == shape.size() : std::ssize(before) >= features;
    return is_aligned && before[0] == shape[0] && before[1] == shape[1] && !node.op.is<Planned>() &&
           all_constant(features_of(node.output()));
  }
  const std::optional<std::vector<int64_t>> axes = special_axes(node);
  return axes && std::ranges::all_of(*axes, [](int64_t axis) { return axis >= features; });
}

std::optional<int64_t> token_axis(const Node& node, size_t input) {
  if (node.input(input) == nullptr) return std::nullopt;
  const int64_t rank = node.input(input)->type.rank();
  int64_t axis = -1;
  if (node.op.is<Attend>()) {
    if (input == Attend::queries || input == Attend::pair_bias) axis = rank - 2;
  } else if (broadcasts(node)) {
    axis = 1 + rank - node.output()->type.rank();
  } else if (input == 0 || node.op.is<Concat>() || (input + 1 == node.inputs.size() && has_addend(node))) {
    axis = 1;
  }
  return axis < 0 ? std::nullopt : std::optional(axis);
}

Node& add_token_twin(Graph& graph, const Node& node, std::vector<Value*> inputs, std::string_view fusion) {
  Op op = node.op;
  if (takes_shape(node)) {
    // Each of the two has its way to keep a size.
    Shape shape = to_shape(features_of(node.output()));
    shape.insert(shape.begin(), features, op.is<Expand>() ? 1 : 0);
    inputs = {inputs[0], graph.add_constant(Tensor::vector(shape))};
    if (op.reshapes()) op = Reshape{};
  }
  Node& twin = add_node_like(graph, node, std::move(op), std::move(inputs), &node);
  merge_names(twin.fusions, {std::string(fusion)});
  return twin;
}

std::optional<int64_t> picked_position(const Node& node) {
  if (!node.op.is<Gather, Slice>() || !has_constant_parameters(node)) return std::nullopt;
  if (const auto* gather = node.op.as<Gather>()) {
    const bool picks = normalize_axis(gather->axis, node.input(0)->type.rank()) == 1;
    return picks && node.input(1)->constant.size() == 1 ? std::optional(list_of(node, 1)[0]) : std::nullopt;
  }
  const std::vector<int64_t> axes = sliced_axes(node);
  const size_t index = std::ranges::find(axes, 1) - axes.begin();
  if (index == axes.size() || (node.input(4) && list_of(node, 4)[index] != 1)) return std::nullopt;
  const int64_t start = list_of(node, 1)[index];
  const int64_t end = list_of(node, 2)[index];
  const bool is_one = start == -1 ? end >= INT32_MAX : start < end && start == end - 1;
  return is_one ? std::optional(start) : std::nullopt;
}

std::vector<Value*> picking_only_token(Graph& graph, const Node& node, Value* value) {
  if (node.op.is<Gather>())
    return {value, graph.add_constant(Tensor::zeros(node.input(1)->type.dtype, node.input(1)->constant.shape()))};
  std::vector<Value*> inputs = inputs_with(node, value);
  const std::vector<int64_t> axes = sliced_axes(node);
  for (const int64_t bound : {0, 1}) {
    std::vector<int64_t> list = list_of(node, 1 + bound);
    list[std::ranges::find(axes, 1) - axes.begin()] = bound;
    inputs[1 + bound] = graph.add_constant(Tensor::vector(list));
  }
  return inputs;
}

Value* add_slice(Graph& graph, Value* value, int64_t axis, Range range, const Node& before) {
  std::vector<Value*> inputs{value};
  for (const int64_t number : {range.begin, range.end, axis})
    inputs.push_back(graph.add_constant(Tensor::vector(Shape{number})));
  return graph.add_node(Slice{}, inputs, before.name, &before).output();
}

}  // namespace qfuse::passes
