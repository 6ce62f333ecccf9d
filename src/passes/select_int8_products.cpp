#include "ops/matmul.hpp"
#include "ops/quantized.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool has_bytes(const Node& node) { return dequantizes_activations(node) || dequantizes_constant(node); }

/// The bytes that a node dequantizes, their scale and their zero point.
std::vector<Value*> bytes_of(Match& m, const Node& dequantize) {
  if (dequantize.op.is<DynamicDequantize>()) return dequantize.inputs;
  Value* bytes = dequantize.input(0);
  const auto [scale, zero_point] = bytes->type.quantization ? *bytes->type.quantization : meanings_of(dequantize)[0];
  if (bytes->type.dtype != DType::u8) bytes = m.constant(as_bytes(bytes->constant, DType::u8));
  return {bytes, m.constant(Tensor::scalar(scale)), m.constant(Tensor::scalar(static_cast<uint8_t>(zero_point)))};
}

Value* multiply_bytes(Match& m) {
  for (const Var side : {x, y})
    if (dequantizes_constant(m.node(side)) && !scalar_of(m.node(side).input(1)))
      return m.decline("its stack of weights has more than one scale");
  std::vector<Value*> inputs = bytes_of(m, m.node(x));
  std::ranges::copy(bytes_of(m, m.node(y)), std::back_inserter(inputs));
  return m.emit(Int8Product{}, inputs);
}

bool scales_all_alike(const Node& node) { return only_scales(node) && op_of<Pointwise>(node).epilogue.scale.empty(); }

bool is_dynamic_layer(const Node& node) {
  return node.op.is<Layer>() && node.input(0)->type.dtype == DType::u8 && !node.input(0)->type.quantization;
}

template <Operator T>
Value* continue_epilogue(Match& m) {
  T product = op_of<T>(m.node(inner));
  product.epilogue = followed_by(product.epilogue, op_of<Pointwise>(m.root()).epilogue);
  return m.emit(m.node(inner), product, m.node(inner).inputs);
}

}  // namespace

void select_int8_products(Rewriter& rewriter) {
  const auto product = [] { return op<Int8Product>().as(inner); };
  static const Rule rules[] = {
      {fusion::int8_layer, op<MatMul>(node(has_bytes).as(x).shared(), node(has_bytes).as(y).shared()), multiply_bytes},
      {fusion::conv_batch_norm, node(scales_all_alike, product()), continue_epilogue<Int8Product>},
      {fusion::fold_requantize, node(is_quantize, product()), continue_epilogue<Int8Product>},
      {fusion::fold_requantize, node(is_quantize, node(is_dynamic_layer).as(inner)), continue_epilogue<Layer>},
  };
  rewriter.apply(rules);
  // A step lists only the names that can be switched off.
  for (Node& selected : rewriter.graph().nodes()) std::erase(selected.fusions, fusion::int8_layer);
}

}  // namespace qfuse::passes
