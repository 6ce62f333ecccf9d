#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// At this point each Pointwise still stands for one of the file's nodes, and each Layer writes float.
namespace qfuse::passes {
namespace {

using namespace ops;

const Epilogue& epilogue_of(const Node& pointwise) { return op_of<Pointwise>(pointwise).epilogue; }

bool has_one_stage(const Node& node) { return node.op.is<Pointwise>() && epilogue_of(node).stages.size() == 1; }
bool adds(const Node& node) { return has_one_stage(node) && epilogue_of(node).stages[0].kind == Stage::Kind::add; }
bool is_add(const Node& node) { return adds(node) && node.input(0)->type.shape == node.input(1)->type.shape; }
bool may_broadcast(const Node& node) { return adds(node) && !is_add(node); }
bool is_activation(const Node& node) { return has_one_stage(node) && !epilogue_of(node).has_addend(); }
bool has_no_stages(const Node& layer) { return op_of<Layer>(layer).epilogue.stages.empty(); }

/// Whether the root, a Pointwise, has constants for another axis than that of the layer's channels.
bool crosses_channels(const Match& m) {
  const auto& pointwise = op_of<Pointwise>(m.root());
  return pointwise.epilogue.channels() > 0 &&
         pointwise.channel_axis != op_of<Layer>(m.node(inner)).channel_axis(m[inner]->type.rank());
}

Value* decline_axis(Match& m) {
  return m.decline("it runs along axis {}, not along the channels", op_of<Pointwise>(m.root()).channel_axis);
}

Value* append_stage(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  std::vector<Value*> inputs = m.node(inner).inputs;
  if (layer.epilogue.stages.size() == Target::max_stages) return m.decline("the epilogue has no free stage");
  if (crosses_channels(m)) return decline_axis(m);
  if (is_add(m.root())) {
    if (layer.epilogue.has_addend()) return m.decline("the layer has an addend already");
    inputs.push_back(m[y]);
  }
  layer.epilogue = followed_by(layer.epilogue, epilogue_of(m.root()));
  return m.emit(m.node(inner), layer, inputs);
}

/// A float layer's result takes a step of its own to be quantized. A scale is free there, and not in the layer.
bool is_left_to_quantize(const Match& m) {
  const std::vector<Node*>& readers = m.root().output()->readers;
  return m.node(inner).input(1)->constant && readers.size() == 1 && is_quantize(*readers[0]);
}

Value* fold_affine(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  const Epilogue& affine = epilogue_of(m.root());
  if (!layer.epilogue.stages.empty()) {
    if (affine.scale.empty() || is_left_to_quantize(m)) return nullptr;
    return has_no_bias(m.root()) ? append_stage(m) : m.decline("an activation or an add comes first");
  }
  if (crosses_channels(m)) return decline_axis(m);
  fold_into_scale(layer.epilogue, affine);
  return m.emit(m.node(inner), layer, m.node(inner).inputs);
}

}  // namespace

void fuse_layers(Rewriter& rewriter) {
  const auto layer = [] { return op<Layer>().as(inner); };
  static const Rule rules[] = {
      {fusion::conv_batch_norm, node(only_scales, layer()), fold_affine},
      {fusion::conv_activation, node(is_activation, layer()), append_stage},
      // Of two layers, the add prefers one with no activation, whose epilogue can then stay in registers.
      {fusion::conv_add, node(is_add, layer().where(has_no_stages), y).commutative(), append_stage},
      {fusion::conv_add, node(is_add, layer(), y).commutative(), append_stage},
      {fusion::conv_add, node(may_broadcast, layer().shared(), y).commutative(),
       [](Match& m) {
         return m.decline("the shapes {} and {} may differ", bracketed(m[inner]->type.shape),
                          bracketed(m[y]->type.shape));
       }},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
