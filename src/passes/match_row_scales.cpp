#include <cmath>
#include <utility>

#include "ops/activations.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "ops/reduce.hpp"
#include "ops/tokens.hpp"
#include "passes/bytes.hpp"
#include "passes/fusions.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

constexpr Var scale{4};
constexpr Var levels{5};

/// One term of a scale: an extreme of `source` along an axis, over a number of levels.
struct Term {
  const Node* extreme;
  int64_t axis;
  float divisor;
};

std::optional<Term> as_term(const Value* value) {
  const std::optional<float> divisor = made_by<Div>(value) ? scalar_of(value->producer->input(1)) : std::nullopt;
  const Node* extreme = divisor ? value->producer->input(0)->producer : nullptr;
  if (!extreme || !extreme->op.is<ReduceMax, ReduceMin>() || !extreme->input(1) ||
      extreme->input(0)->type.rank() != extreme->output()->type.rank() || extreme->output()->type != value->type)
    return std::nullopt;
  const std::optional<float> axis = scalar_of(extreme->input(1));
  if (!axis) return std::nullopt;
  return Term{extreme, normalize_axis(static_cast<int64_t>(*axis), value->type.rank()), *divisor};
}

/// The operands of a Max, however it is spelled by now.
void collect_maxima(const Value* value, std::vector<const Value*>& terms) {
  const Node* node = value->producer;
  if (!made_by<Max>(value) && !(made_by<Clip>(value) && !node->input(2))) return terms.push_back(value);
  for (const Value* input : node->inputs)
    if (input) collect_maxima(input, terms);
}

/// Without the zero point.
std::optional<RoundRows> rounding_by(const Value* scales, const Value* data) {
  std::vector<const Value*> terms;
  collect_maxima(scales, terms);
  RoundRows found{-1, {.above = 0, .below = 0, .least = 0}};
  RowRounding& rounding = found.rounding;
  for (const Value* value : terms) {
    if (const std::optional<float> least = scalar_of(value); least && value->type.rank() <= data->type.rank()) {
      rounding.least = std::max(rounding.least, *least);
      continue;
    }
    const std::optional<Term> term = as_term(value);
    if (!term || (found.axis >= 0 && found.axis != term->axis)) return std::nullopt;
    found.axis = term->axis;
    const Value* source = term->extreme->input(0);
    const bool is_maximum = term->extreme->op.is<ReduceMax>();
    const bool of_sizes = is_maximum && made_by<Abs>(source) && source->producer->input(0) == data;
    if (source != data && !of_sizes) return std::nullopt;
    if (is_maximum && std::exchange(rounding.above, term->divisor) != 0) return std::nullopt;
    if ((of_sizes || !is_maximum) && std::exchange(rounding.below, of_sizes ? term->divisor : -term->divisor) != 0)
      return std::nullopt;
  }
  const auto is_sensible = [](float count) { return count >= 1 && count <= 256; };
  if (!is_sensible(rounding.above) || !is_sensible(rounding.below) || !std::isnormal(rounding.least))
    return std::nullopt;
  return found;
}

/// For a pair with a scale of 1, as that of unsigned bytes.
std::optional<int32_t> zero_point_of(const Node& dequantize) {
  const Node& quantize = *dequantize.input(0)->producer;
  const DType stored = quantize.output()->type.dtype;
  const auto zero_of = [](const Node& node) { return node.input(2) ? scalar_of(node.input(2)) : 0; };
  const std::optional<float> zero = zero_of(quantize);
  if (!is_8_bit_integer(stored) || scalar_of(quantize.input(1)) != 1 || scalar_of(dequantize.input(1)) != 1 || !zero ||
      zero != zero_of(dequantize))
    return std::nullopt;
  return static_cast<int32_t>(*zero) + (stored == DType::i8 ? 128 : 0);
}

/// Where several layers read one rounding, the first of them has made it.
Value* rounded(Match& m, const RoundRows& op) {
  for (const Node& node : m.graph().nodes()) {
    if (&node == &m.root()) break;
    const auto* made = node.op.as<RoundRows>();
    if (made && node.input(0) == m[x] && made->axis == op.axis && made->rounding == op.rounding) return node.output();
  }
  return m.emit(op, {m[x]});
}

/// levels * s, or (levels * weights) * s, which is (levels * s) * weights.
template <bool of_layer>
Value* round_rows(Match& m) {
  std::optional<RoundRows> op = writes_float(m.root()) ? rounding_by(m[scale], m[x]) : std::nullopt;
  const std::optional<int32_t> zero_point = zero_point_of(m.node(levels));
  if (!op || !zero_point) return nullptr;
  op->rounding.zero_point = *zero_point;
  if (!of_layer) return rounded(m, *op);
  if (op->axis != m[x]->type.rank() - 1 || m[weights]->type.rank() != 2) return nullptr;
  return m.emit(m.node(inner), MatMul{}, {rounded(m, *op), m[weights]});
}

bool scales_last_axis(const Node& node) {
  const auto* pointwise = node.op.as<Pointwise>();
  return only_scales(node) && node.input(0)->type.dtype == DType::f32 && !pointwise->epilogue.scale.empty() &&
         pointwise->channel_axis == node.output()->type.rank() - 1;
}

Value* multiply_rows(Match& m) {
  Layer layer = op_of<Layer>(m.root());
  const auto& [axis, rounding] = op_of<RoundRows>(m.node(inner));
  const Dim& depth = m[x]->type.shape.back();
  if (layer.conv || axis != m[x]->type.rank() - 1 || !depth.is_constant()) return nullptr;
  Value* integers = take_dequantized_weights(m, layer, m.node(weights), 1);
  if (!integers) return nullptr;
  layer.row_zero_point = rounding.zero_point;
  const auto made = std::ranges::find_if(m[x]->readers, [&](const Node* node) {
    return node->op.is<QuantizeRows>() && op_of<QuantizeRows>(*node).rounding == rounding;
  });
  Value* bytes =
      made != m[x]->readers.end() ? (*made)->output() : m.emit(m.node(inner), QuantizeRows{rounding}, {m[x]});
  return m.emit(layer, {bytes, integers});
}

Value* smooth_in_quantize(Match& m) {
  QuantizeRows quantize = op_of<QuantizeRows>(m.root());
  Epilogue affine = op_of<Pointwise>(m.node(inner)).epilogue;
  if (!quantize.scale.empty()) fold_into_scale(affine, {quantize.scale, quantize.bias});
  return m.emit(QuantizeRows{quantize.rounding, affine.scale, affine.bias}, {m[x]});
}

}  // namespace

void match_row_scales(Rewriter& rewriter) {
  const auto pair = [] {
    return op<DequantizeLinear>(op<QuantizeLinear>(op<Div>(x, scale).shared()).shared()).as(levels).shared();
  };
  static const Rule rules[] = {
      {fusion::token_scales, op<Mul>(pair(), scale).commutative(), round_rows<false>},
      {fusion::token_scales, op<Mul>(op<MatMul>(pair(), weights).as(inner), scale).commutative(), round_rows<true>},
  };
  rewriter.apply(rules);
}

void select_row_layers(Rewriter& rewriter) {
  static const Rule layers{fusion::int8_layer,
                           op<Layer>(op<RoundRows>(x).as(inner).shared(), op<DequantizeLinear>().as(weights).shared()),
                           multiply_rows};
  static const Rule smoothing{{}, op<QuantizeRows>(node(scales_last_axis, x).as(inner)), smooth_in_quantize};
  rewriter.apply({&layers, 1});
  rewriter.apply({&smoothing, 1});
}

}  // namespace qfuse::passes
