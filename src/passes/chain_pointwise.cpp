#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// An INT8 layer's own rescaling is left to the switches for layers.
bool stands_alone(const Node& node) { return node.op.is<Pointwise>() && !rescales_sums(node); }
bool has_no_scale(const Node& node) { return op_of<Pointwise>(node).epilogue.scale.empty(); }

Value* read_bytes(Match& m) { return m.emit(m.root().op, inputs_with(m.root(), m[x])); }

Value* add_bytes(Match& m) {
  Pointwise pointwise = op_of<Pointwise>(m.root());
  pointwise.epilogue.addend = m[y]->type.quantization;
  return m.emit(pointwise, {m[x], m[y]});
}

/// T is an operator with an epilogue, which takes on the root's.
template <Operator T>
Value* chain(Match& m) {
  T first = op_of<T>(m.node(inner));
  const Epilogue& second = op_of<Pointwise>(m.root()).epilogue;
  std::vector<Value*> inputs = m.node(inner).inputs;
  if (second.has_addend()) {
    if (first.epilogue.has_addend()) return m.decline("the chain has an addend already");
    inputs.push_back(m.root().input(1));
  }
  first.epilogue = followed_by(first.epilogue, second);
  return m.emit(m.node(inner), first, inputs);
}

}  // namespace

void chain_pointwise(Rewriter& rewriter) {
  const auto dequantized = [](Var var) { return node(is_dequantize, var).shared(); };
  static const Rule reading_bytes[] = {
      {fusion::pointwise_chain, node(stands_alone, dequantized(x)), read_bytes},
      {fusion::pointwise_chain, node(stands_alone, x, dequantized(y)), add_bytes},
      {{}, node(rescales_sums, x, dequantized(y)), add_bytes},
      {fusion::int8_pool, op<Average>(dequantized(x)), read_bytes},
  };
  static const Rule chains[] = {
      {fusion::pointwise_chain,
       node(stands_alone, node(stands_alone).where(writes_float).as(inner)).where(has_no_scale), chain<Pointwise>},
      {fusion::int8_pool, node(is_quantize, op<Average>().as(inner)), chain<Average>},
  };
  rewriter.apply(reading_bytes);
  rewriter.apply(chains);
}

}  // namespace qfuse::passes
