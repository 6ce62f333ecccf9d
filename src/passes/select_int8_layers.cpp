#include <utility>

#include "ops/quantization.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool is_symmetric(const Node& dequantize) {
  const int middle = dequantize.input(0)->type.dtype == DType::u8 ? 128 : 0;
  const Value* zero_point = dequantize.input(2);
  const std::vector<int> points = zero_point ? zero_point->constant.to_vector<int>() : std::vector{0};
  return std::ranges::count(points, middle) == std::ssize(points);
}

Value* signed_weights(Match& m, Value* stored) {
  if (stored->type.dtype == DType::i8) return stored;
  const Tensor shifted(DType::i8, stored->constant.shape());
  std::ranges::transform(stored->constant.elements<uint8_t>(), shifted.elements<int8_t>().begin(),
                         [](uint8_t level) { return static_cast<int8_t>(level - 128); });
  return m.constant(shifted);
}

/// (x - z) * s times w * t is the sum over (x - z) * w, times s * t.
Value* multiply_integers(Match& m) {
  Layer layer = op_of<Layer>(m.root());
  const Node& dequantize = m.node(weights);
  Value* stored = dequantize.input(0);
  const std::vector<float> scales = dequantize.input(1)->constant.to_vector<float>();
  const int64_t depth = stored->constant.size() / std::ssize(layer.epilogue.scale);
  if (!is_8_bit_integer(stored->type.dtype) || !is_symmetric(dequantize))
    return m.decline("its weights have a zero point");
  if (scales.size() > 1 &&
      normalize_axis(op_of<DequantizeLinear>(dequantize).axis, stored->type.rank()) != layer.output_axis)
    return m.decline("its weights' scales do not run along the output channels");
  if (stored->type.rank() > Target::max_image_rank) return m.decline("it has more than two spatial axes");
  if (depth > Target::max_int8_depth) return m.decline("a sum of {} products could overflow 32 bits", depth);

  Pointwise rescale{.epilogue = std::exchange(layer.epilogue, {.dtype = DType::i32}),
                    .channel_axis = layer.channel_axis(m[x]->type.rank())};
  for (size_t channel = 0; float& scale : rescale.epilogue.scale)
    scale *= m[x]->type.quantization->scale * scales[channel++ % scales.size()];
  std::vector<Value*> inputs{m.emit(layer, {m[x], signed_weights(m, stored)})};
  if (rescale.epilogue.has_addend()) inputs.push_back(m.root().input(2));
  return m.emit(rescale, inputs);
}

Value* requantize_sums(Match& m) {
  Pointwise rescale = op_of<Pointwise>(m.node(inner));
  rescale.epilogue = followed_by(rescale.epilogue, op_of<Pointwise>(m.root()).epilogue);
  return m.emit(m.node(inner), rescale, m.node(inner).inputs);
}

}  // namespace

void select_int8_layers(Rewriter& rewriter) {
  static const Rule rules[] = {
      {fusion::int8_layer, op<Layer>(node(is_dequantize, x).shared(), op<DequantizeLinear>().as(weights).shared()),
       multiply_integers},
      {{}, node(is_quantize, node(rescales_sums).as(inner)), requantize_sums},
  };
  rewriter.apply(rules);
  // A step lists only the names that can be switched off.
  for (Node& selected : rewriter.graph().nodes()) std::erase(selected.fusions, fusion::int8_layer);
}

}  // namespace qfuse::passes
