#include "ops/loops.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// An INT8 layer's own rescaling is left to the switches for layers.
bool stands_alone(const Node& node) { return node.op.is<Pointwise>() && !rescales_sums(node); }
bool has_one_input(const Node& node) { return node.inputs.size() == 1; }
bool computes_on_bytes(const Node& node) {
  return stands_alone(node) && !only_converts(node) && node.input(0)->type.quantization;
}

Value* read_bytes(Match& m) { return m.emit(m.root().op, inputs_with(m.root(), m[x])); }

Value* add_bytes(Match& m) {
  Pointwise pointwise = op_of<Pointwise>(m.root());
  pointwise.epilogue.addend = m[y]->type.quantization;
  return m.emit(pointwise, {m[x], m[y]});
}

/// Whether its two inputs may change places.
bool commutes(const Node& node) {
  const Epilogue& epilogue = op_of<Pointwise>(node).epilogue;
  if (!epilogue.has_addend() || !epilogue.scale.empty()) return false;
  const Stage first = epilogue.stages[0];
  return first.takes_addend() && first.kind != Stage::Kind::subtract && first.kind != Stage::Kind::divide;
}

Value* chain(Match& m) {
  Pointwise first = op_of<Pointwise>(m.node(inner));
  const auto& second = op_of<Pointwise>(m.root());
  std::vector<Value*> inputs = m.node(inner).inputs;
  // What is broadcast is computed once, and not again for each element that it meets.
  if (second.epilogue.has_addend() && m[inner]->type.shape != broadcast(m[inner]->type.shape, m[y]->type.shape))
    return nullptr;
  // `join_elementwise` has none of these limits, but it takes only floats.
  const auto decline = [&](std::string_view reason) {
    const auto has_bytes = [](const Value* value) { return value->type.quantization.has_value(); };
    const bool on_bytes = std::ranges::any_of(inputs, has_bytes) || std::ranges::any_of(m.root().inputs, has_bytes);
    return on_bytes || !writes_float(m.root()) ? m.decline("the chain has {}", reason) : nullptr;
  };
  if (second.epilogue.has_addend() && first.epilogue.has_addend()) return decline("an addend already");
  if (second.epilogue.channels() > 0) {
    if (first.epilogue.channels() > 0 && first.channel_axis != second.channel_axis)
      return decline("constants along another axis");
    first.channel_axis = second.channel_axis;
  }
  first.epilogue = followed_by(first.epilogue, second.epilogue);
  if (second.epilogue.has_addend()) {
    inputs.push_back(m[y]);
    first.epilogue.addend = m[y]->type.quantization;
  }
  return m.emit(m.node(inner), first, inputs);
}

/// A batch norm on any axis but the second is spelled as a Mul and an Add.
Value* join_scales(Match& m) {
  Pointwise first = op_of<Pointwise>(m.node(inner));
  const auto& second = op_of<Pointwise>(m.root());
  const size_t channels = second.epilogue.scale.size();
  if (channels == 0) return nullptr;
  if (first.epilogue.scale.empty()) {
    const Stage all = first.epilogue.stages[0];
    first = {first.label, {std::vector(channels, all.alpha), std::vector(channels, all.beta)}, second.channel_axis};
  }
  if (first.channel_axis != second.channel_axis) return nullptr;
  fold_into_scale(first.epilogue, second.epilogue);
  return m.emit(m.node(inner), first, m.node(inner).inputs);
}

Value* scale_norm(Match& m) {
  Normalize norm = op_of<Normalize>(m.node(inner));
  const auto& [label, affine, axis] = op_of<Pointwise>(m.root());
  if (!norm.epilogue.stages.empty() || affine.scale.empty()) return nullptr;
  if (norm.epilogue.scale.empty()) {
    const bool along_rows = norm.groups == 0 && norm.axes == std::vector{axis};
    if (!along_rows && !(axis == 1 && norm.spans_image(m[inner]->type.rank()))) return nullptr;
    norm.channel_axis = axis;
    norm.epilogue.scale.assign(affine.scale.size(), 1);
    norm.epilogue.bias.assign(affine.scale.size(), 0);
  }
  if (norm.channel_axis != axis || norm.epilogue.scale.size() != affine.scale.size()) return nullptr;
  fold_into_scale(norm.epilogue, affine);
  return m.emit(m.node(inner), norm, m.node(inner).inputs);
}

Value* finish_norm(Match& m) {
  Normalize norm = op_of<Normalize>(m.node(inner));
  const Epilogue& rest = op_of<Pointwise>(m.root()).epilogue;
  std::vector<Value*> inputs = m.node(inner).inputs;
  if (rest.channels() > 0) return nullptr;
  if (rest.has_addend()) {
    if (norm.epilogue.has_addend() || m[y]->type.shape != m[inner]->type.shape) return nullptr;
    inputs.push_back(m[y]);
  }
  norm.epilogue = followed_by(norm.epilogue, rest);
  if (rest.has_addend()) norm.epilogue.addend = m[y]->type.quantization;
  return m.emit(m.node(inner), norm, inputs);
}

bool scales_channels(const Node& node) {
  return only_scales(node) && has_no_bias(node) && op_of<Pointwise>(node).channel_axis == 1;
}

Value* finish_average(Match& m) {
  Average average = op_of<Average>(m.node(inner));
  average.epilogue = followed_by(average.epilogue, op_of<Pointwise>(m.root()).epilogue);
  return m.emit(m.node(inner), average, m.node(inner).inputs);
}

/// As for a layer: the rounding stays, and the bytes are never stored.
Value* fold_round_trip(Match& m) {
  Pointwise pointwise = op_of<Pointwise>(m.node(inner));
  pointwise.epilogue = rounding_to_float(pointwise.epilogue);
  return m.emit(m.node(inner), pointwise, m.node(inner).inputs);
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
  const auto floats = [] { return node(stands_alone).where(writes_float).as(inner); };
  const auto norm = [] { return op<Normalize>().where(writes_float).as(inner); };
  static const Rule chains[] = {
      {fusion::pointwise_chain, node(only_scales, norm()), scale_norm},
      {fusion::pointwise_chain, node(stands_alone, norm()).where(has_one_input), finish_norm},
      {fusion::pointwise_chain, node(stands_alone, norm(), y), finish_norm},
      {fusion::pointwise_chain, node(stands_alone, y, norm()).where(commutes), finish_norm},
      {fusion::pointwise_chain, node(only_scales, node(only_scales).as(inner)), join_scales},
      {fusion::pointwise_chain, node(stands_alone, floats()).where(has_no_bias).where(has_one_input), chain},
      {fusion::pointwise_chain, node(stands_alone, floats(), y).where(has_no_bias), chain},
      {fusion::pointwise_chain, node(stands_alone, y, floats()).where(commutes), chain},
      {fusion::pointwise_chain, node(scales_channels, op<Average>().where(writes_float).as(inner)), finish_average},
      {fusion::int8_pool, node(is_quantize, op<Average>().as(inner)), finish_average},
      {fusion::fold_dequantize, node(is_dequantize, node(computes_on_bytes).as(inner)), fold_round_trip},
  };
  rewriter.apply(reading_bytes);
  rewriter.apply(chains);
}

}  // namespace qfuse::passes
