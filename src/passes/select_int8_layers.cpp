#include <utility>

#include "ops/quantization.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// (x - z) * s times w * t is the sum over (x - z) * w, times s * t.
Value* multiply_integers(Match& m) {
  Layer layer = op_of<Layer>(m.root());

  const std::optional<Quantization>& fixed = m[x]->type.quantization;
  Value* integers = take_dequantized_weights(m, layer, m.node(weights), fixed.value_or(Quantization{}).scale);
  if (!integers) return nullptr;
  const auto with_addend = [&](std::vector<Value*> inputs) {
    if (op_of<Layer>(m.root()).epilogue.has_addend()) inputs.push_back(m.root().input(2));
    return inputs;
  };
  // Only the layer learns a run's own scale, so it keeps its epilogue.
  if (!fixed) return m.emit(layer, with_addend({m[x], integers, m.node(inner).input(1), m.node(inner).input(2)}));
  const Pointwise rescale{.epilogue = std::exchange(layer.epilogue, {.dtype = DType::i32}),
                          .channel_axis = layer.channel_axis(m[x]->type.rank())};
  return m.emit(rescale, with_addend({m.emit(layer, {m[x], integers})}));
}

Value* requantize_sums(Match& m) {
  Pointwise rescale = op_of<Pointwise>(m.node(inner));
  rescale.epilogue = followed_by(rescale.epilogue, op_of<Pointwise>(m.root()).epilogue);
  return m.emit(m.node(inner), rescale, m.node(inner).inputs);
}

}  // namespace

void select_int8_layers(Rewriter& rewriter) {
  static const Rule rules[] = {
      {fusion::int8_layer,
       op<Layer>(node(dequantizes_activations, x).as(inner).shared(), op<DequantizeLinear>().as(weights).shared()),
       multiply_integers},
      {{}, node(is_quantize, node(rescales_sums).as(inner)), requantize_sums},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
