#include "ops/elementwise.hpp"
#include "ops/integer_products.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// Brings what other tools write to the one spelling that INT8 layers are selected by: a float operator that reads
// DequantizeLinear nodes.
namespace qfuse::passes {
namespace {

using namespace ops;

constexpr Var pad{4};
constexpr Var sums{5};

bool is_one_number(const Value* value) {
  return value == nullptr || (value->type.rank() <= 1 && product(value->type.shape) == 1);
}

bool has_simple_zero_points(const Node& node) {
  const Value* second = node.input(3);
  return node.op.is<MatMulInteger, ConvInteger>() && is_one_number(node.input(2)) &&
         (is_one_number(second) || (second->constant && second->type.rank() == 1));
}

/// Either scale may be null, for 1. The second must be if that factor has several zero points.
Value* emit_float_product(Match& m, Value* first_scale, Value* second_scale) {
  const Node& integers = m.node(sums);
  const auto* conv = integers.op.as<ConvInteger>();
  const auto real = [&](size_t side, Value* scale) {
    Value* zero_point = integers.input(side + 2);
    if (scale == nullptr)
      scale =
          m.constant(Tensor::vector(std::vector(is_one_number(zero_point) ? 1 : zero_point->constant.size(), 1.0F)));
    return m.emit(integers, DequantizeLinear{.axis = conv ? 0 : -1}, {integers.input(side), scale, zero_point});
  };
  const std::vector factors{real(0, first_scale), real(1, second_scale)};
  return m.emit(integers, conv ? Op(conv->conv) : Op(MatMul{}), factors);
}

/// float(sums) * (x * y), where x is the scale that a run finds for the first factor.
Value* take_scales(Match& m) {
  if (m[x]->constant || !is_one_number(m[x]) || m.root().output()->type != m[inner]->type) return nullptr;
  if (is_one_number(m[y]) && is_one_number(m.node(sums).input(3)) && !m.node(sums).input(1)->constant)
    return emit_float_product(m, m[x], m[y]);
  return m.emit(Mul{}, {emit_float_product(m, m[x], nullptr), m[y]});
}

bool multiplies(const Node& node) { return node.op.is<Conv, Gemm, MatMul>(); }

/// transpose(dequantize(weights)) = dequantize(transpose(weights))
Value* transpose_bytes(Match& m) {
  const Node& transpose = m.node(y);
  const Node& given = m.node(weights);
  DequantizeLinear dequantize = op_of<DequantizeLinear>(given);
  if (dequantize.block_size != 0 || depends_on_data(m[weights])) return nullptr;
  if (!is_one_number(given.input(1))) {
    const std::vector<int64_t> order = op_of<Transpose>(transpose).permutation(m[y]->type.rank());
    dequantize.axis = std::ranges::find(order, normalize_axis(dequantize.axis, std::ssize(order))) - order.begin();
  }
  std::vector<Value*> inputs = m.root().inputs;
  inputs[1] = m.emit(given, dequantize, inputs_with(given, m.emit(transpose, transpose.op, {given.input(0)})));
  return m.emit(m.root().op, inputs);
}

std::optional<float> zero_if_absent(const Value* value) { return value ? scalar_of(value) : 0; }

/// Pads the floats instead of what they were made of, so that the convolution can take the padding over.
Value* pad_last(Match& m, Value* bytes) {
  std::vector<Value*> inputs =
      inputs_with(m.node(pad), m.emit(m.node(inner), m.node(inner).op, inputs_with(m.node(inner), bytes)));
  if (inputs.size() > 2) inputs[2] = nullptr;
  return m.emit(m.root().op, inputs_with(m.root(), m.emit(m.node(pad), Pad{}, inputs)));
}

bool fills(const Node& node) { return node.op.is<Pad>() && op_of<Pad>(node).mode == "constant"; }
bool has_one_meaning(const Node& node) { return scalar_of(node.input(1)) && zero_if_absent(node.input(2)); }

Value* pad_after_dequantize(Match& m) {
  return zero_if_absent(m.node(pad).input(2)) == zero_if_absent(m.node(inner).input(2)) ? pad_last(m, m[x]) : nullptr;
}

Value* pad_after_pair(Match& m) {
  const Node& quantize = m.node(y);
  if (zero_if_absent(m.node(pad).input(2)) != 0 ||
      zero_if_absent(quantize.input(2)) != zero_if_absent(m.node(inner).input(2)))
    return nullptr;
  return pad_last(m, m.emit(quantize, quantize.op, inputs_with(quantize, m[x])));
}

}  // namespace

void transpose_quantized_weights(Rewriter& rewriter) {
  static const Rule rules[] = {
      {{},
       node(multiplies, x, op<Transpose>(op<DequantizeLinear>().as(weights).shared()).as(y).shared()),
       transpose_bytes},
  };
  rewriter.apply(rules);
}

void respell_quantized(Rewriter& rewriter) {
  const auto float_sums = [] { return op<Cast>(node(has_simple_zero_points).as(sums)).where(writes_float).as(inner); };
  const auto conv_of = [](Pattern bytes) {
    return op<Conv>(op<DequantizeLinear>(std::move(bytes)).where(has_one_meaning).as(inner));
  };
  static const Rule rules[] = {
      {{}, op<Mul>(float_sums(), op<Mul>(x, y).commutative().shared()).commutative(), take_scales},
      {fusion::conv_pad, conv_of(node(fills, x).as(pad)), pad_after_dequantize},
      {fusion::conv_pad, conv_of(op<QuantizeLinear>(node(fills, x).as(pad)).where(has_one_meaning).as(y)),
       pad_after_pair},
  };
  static const Rule unscaled[] = {{{}, float_sums(), [](Match& m) { return emit_float_product(m, nullptr, nullptr); }}};
  rewriter.apply(rules);
  rewriter.apply(unscaled);
}

}  // namespace qfuse::passes
