#include "ops/quantized.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// Most tools put a Q/DQ pair right behind each layer. The layer then rounds as the pair does, and carries on.
namespace qfuse::passes {
namespace {

using namespace ops;

bool stores_bytes(const Node& node) {
  const auto* layer = node.op.as<Layer>();
  return layer && node.input(1)->type.dtype == DType::i8 && layer->epilogue.dtype == DType::u8 &&
         layer->byte_map.empty();
}

/// Checked here and not by the pattern, since bytes with several readers are nothing to report.
bool is_read_once(const Match& m) { return m[inner]->readers.size() == 1 && !m.graph().is_output(m[inner]); }

bool is_stages(const Node& node) { return has_no_bias(node) && !only_converts(node); }

bool has_one_input(const Node& node) { return node.inputs.size() == 1; }

bool starts_with_add(const Node& node) {
  const Epilogue& epilogue = op_of<Pointwise>(node).epilogue;
  return epilogue.scale.empty() && epilogue.stages[0].kind == Stage::Kind::add;
}

/// Whether it has an add, at any place, whose two sides have one shape.
bool adds(const Node& node) {
  return std::ranges::count(op_of<Pointwise>(node).epilogue.stages, Stage::Kind::add, &Stage::kind) > 0 &&
         node.input(0)->type.shape == node.input(1)->type.shape;
}

Value* append_stages(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  const auto& [label, rest, axis] = op_of<Pointwise>(m.root());
  if (!is_read_once(m) || (rest.has_addend() && layer.epilogue.has_addend()) ||
      (rest.channels() > 0 && axis != layer.channel_axis(m[inner]->type.rank())))
    return nullptr;
  std::vector<Value*> inputs = m.node(inner).inputs;
  layer.epilogue = followed_by(rounding_to_float(layer.epilogue), rest);
  if (rest.has_addend()) {
    inputs.push_back(m[y]);
    layer.epilogue.addend = m[y]->type.quantization;
  }
  return m.emit(m.node(inner), layer, inputs);
}

/// Rounding keeps the order, so bounds may as well come before it.
Value* append_clamp(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  const ByteMap& map = op_of<MapBytes>(m.root()).map;
  if (!is_read_once(m) || map.low.size() != 1) return nullptr;
  layer.epilogue.stages.push_back(
      {Stage::Kind::clamp, map.output.dequantize(map.low[0]), map.output.dequantize(map.high[0])});
  return m.emit(m.node(inner), layer, m.node(inner).inputs);
}

Value* append_map(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  const auto& mapping = op_of<MapBytes>(m.root());
  if (!is_read_once(m) ||
      (mapping.map.is_per_channel() && mapping.channel_axis != layer.channel_axis(m[inner]->type.rank())))
    return nullptr;
  layer.byte_map = mapping.map;
  return m.emit(m.node(inner), layer, m.node(inner).inputs);
}

}  // namespace

void continue_int8_layers(Rewriter& rewriter) {
  const auto layer = [] { return node(stores_bytes).as(inner).shared(); };
  static const Rule rules[] = {
      {fusion::conv_add, node(is_stages, layer(), y).where(adds), append_stages},
      {fusion::conv_add, node(is_stages, y, layer()).where(adds).where(starts_with_add), append_stages},
      {fusion::conv_activation, node(is_stages, layer()).where(has_one_input), append_stages},
      {fusion::conv_activation, op<MapBytes>(layer()), append_clamp},
      {fusion::conv_activation, op<MapBytes>(layer()), append_map},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
