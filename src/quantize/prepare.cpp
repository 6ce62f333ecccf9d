#include "quantize/prepare.hpp"

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse {
namespace {

using namespace passes;

bool is_affine(const Node& node) { return as_affine(node).has_value(); }

/// A MatMul of higher rank has no place for a bias.
bool can_take_bias(const Node& node) {
  return as_linear_map(node) && (!node.op.is<ops::MatMul>() || node.input(0)->type.rank() == 2);
}

/// Emits `layer` as a Conv or a plain Gemm whose result is that of `affine`.
Value* emit_with(Match& m, const Node& layer, const Affine& affine) {
  LinearMap map = as_linear_map(layer).value();
  if (affine.axis.value_or(map.channel_axis) != map.channel_axis) return nullptr;
  if (affine.axis && affine.scale.size() != map.bias.size()) return nullptr;
  std::vector<float> scales(map.bias.size());
  for (size_t channel = 0; channel < scales.size(); ++channel) {
    const size_t index = channel % affine.scale.size();
    scales[channel] = map.scale * affine.scale[index];
    map.bias[channel] = map.bias[channel] * affine.scale[index] + affine.bias[index];
  }
  Value* scaled = m.constant(scale_channels(layer.input(1)->constant, map.output_axis, scales));
  scaled->name = layer.input(1)->name;
  const Op op = layer.op.is<ops::Conv>() ? layer.op : ops::Gemm{.transB = map.output_axis == 0 ? 1 : 0};
  return m.emit(layer, op, {layer.input(0), scaled, m.constant(Tensor::vector(map.bias))});
}

bool is_unusual_product(const Node& node) {
  const auto* gemm = node.op.as<ops::Gemm>();
  return can_take_bias(node) && (gemm ? gemm->alpha != 1 || gemm->beta != 1 : node.op.is<ops::MatMul>());
}

/// It has constant weights, but transposed data or an addend that is more than a bias.
bool hides_layer(const Node& node) {
  const Tensor& weights = node.op.is<ops::Gemm>() ? node.input(1)->constant : Tensor();
  return weights && weights.size() > 0 && !as_linear_map(node);
}

Value* take_apart(Match& m) {
  const Node& whole = m.root();
  const ops::Gemm gemm = *whole.op.as<ops::Gemm>();
  Value* data = gemm.transA != 0 ? m.emit(ops::Transpose{}, {whole.input(0)}) : whole.input(0);
  Value* product = m.emit(ops::Gemm{.alpha = gemm.alpha, .transB = gemm.transB}, {data, whole.input(1)});
  Value* addend = whole.input(2);
  if (addend == nullptr) return product;
  if (gemm.beta != 1) addend = m.emit(ops::Mul{}, {addend, m.constant(Tensor::scalar(gemm.beta))});
  return m.emit(ops::Add{}, {product, addend});
}

}  // namespace

Graph prepare(const Graph& graph) {
  Graph prepared = graph.clone();
  prepared.remove_unused();
  Rewriter rewriter(prepared);
  fold_constants(rewriter, true);
  for (const Node& node : prepared.nodes())
    require(!node.op.is<ops::QuantizeLinear, ops::DynamicQuantizeLinear>(),
            "the model is quantized already: it has {}. Start from the float model", node);
  static const Rule uncover_layers[] = {{{}, node(hides_layer), take_apart}};
  rewriter.apply(uncover_layers);
  fold_constants(rewriter, true);
  expand_deconvolutions(rewriter);
  simplify(rewriter);
  static const Rule rules[] = {
      {{}, node(is_unusual_product), [](Match& m) { return emit_with(m, m.root(), {.scale = {1}, .bias = {0}}); }},
      {{},
       node(is_affine, node(can_take_bias).as(inner)).commutative(),
       [](Match& m) { return emit_with(m, m.node(inner), as_affine(m.root()).value()); }},
  };
  rewriter.apply(rules);
  return prepared;
}

}  // namespace qfuse
