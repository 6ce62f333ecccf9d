#include "ops/quantized.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool writes_bytes(const Node& node) { return node.output()->type.quantization.has_value(); }
bool multiplies_integers(const Node& node) { return node.op.is<Layer>() && node.input(1)->type.dtype == DType::i8; }

/// For a pattern that is left in the graph only where its inner value is needed elsewhere, which the driver reports.
Value* only_explain(Match& /*m*/) { return nullptr; }

Value* fold_into_layer(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  layer.epilogue = op_of<Pointwise>(m.root()).epilogue;
  std::vector<Value*> inputs = m.node(inner).inputs;
  if (layer.epilogue.has_addend()) inputs.push_back(m.root().input(1));
  return m.emit(m.node(inner), layer, inputs);
}

/// The file rounds a layer's result only to dequantize it again. The rounding stays, and the bytes are never stored.
template <Operator T>
Value* fold_round_trip(Match& m) {
  T layer = op_of<T>(m.node(inner));
  layer.epilogue = rounding_to_float(layer.epilogue);
  return m.emit(m.node(inner), layer, m.node(inner).inputs);
}

}  // namespace

void fold_rescaling(Rewriter& rewriter) {
  static const Rule rules[] = {
      {fusion::fold_requantize, node(rescales_sums, op<Layer>().as(inner)).where(writes_bytes), fold_into_layer},
      {fusion::fold_dequantize, node(rescales_sums, op<Layer>().as(inner)).where(writes_float), fold_into_layer},
      {fusion::fold_dequantize, node(is_dequantize, op<Layer>().as(inner)), fold_round_trip<Layer>},
      {fusion::fold_dequantize, node(is_dequantize, op<Int8Product>().as(inner)), fold_round_trip<Int8Product>},
      {fusion::fold_requantize, node(is_quantize, node(multiplies_integers)), only_explain},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
