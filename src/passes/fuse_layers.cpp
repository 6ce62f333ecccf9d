#include "ops/elementwise.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// At this point each Pointwise still stands for one of the file's nodes, and each Layer writes float.
namespace qfuse::passes {
namespace {

using namespace ops;

const Epilogue& epilogue_of(const Node& pointwise) { return op_of<Pointwise>(pointwise).epilogue; }

bool has_one_stage(const Node& node) { return node.op.is<Pointwise>() && epilogue_of(node).stages.size() == 1; }
bool is_add(const Node& node) { return has_one_stage(node) && epilogue_of(node).has_addend(); }
bool is_activation(const Node& node) { return has_one_stage(node) && !is_add(node); }
bool is_affine(const Node& node) {
  if (has_one_stage(node)) return epilogue_of(node).stages[0].kind == Stage::Kind::affine;
  return node.op.is<Pointwise>() && !epilogue_of(node).scale.empty();
}
bool has_no_stages(const Node& layer) { return op_of<Layer>(layer).epilogue.stages.empty(); }

Value* fold_affine(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  const auto& [label, affine, axis] = op_of<Pointwise>(m.root());
  const bool per_channel = !affine.scale.empty();
  if (!layer.epilogue.stages.empty()) return per_channel ? m.decline("an activation or an add comes first") : nullptr;
  if (per_channel && axis != layer.channel_axis(m[inner]->type.rank()))
    return m.decline("it runs along axis {}, not along the channels", axis);
  for (size_t channel = 0; channel < layer.epilogue.scale.size(); ++channel) {
    const float scale = per_channel ? affine.scale[channel] : affine.stages[0].alpha;
    const float bias = per_channel ? affine.bias[channel] : affine.stages[0].beta;
    layer.epilogue.scale[channel] *= scale;
    layer.epilogue.bias[channel] = layer.epilogue.bias[channel] * scale + bias;
  }
  return m.emit(m.node(inner), layer, m.node(inner).inputs);
}

Value* append_stage(Match& m) {
  Layer layer = op_of<Layer>(m.node(inner));
  std::vector<Value*> inputs = m.node(inner).inputs;
  if (layer.epilogue.stages.size() == Target::max_stages) return m.decline("the epilogue has no free stage");
  if (is_add(m.root())) {
    if (layer.epilogue.has_addend()) return m.decline("the layer has an addend already");
    inputs.push_back(m[y]);
  }
  layer.epilogue = followed_by(layer.epilogue, epilogue_of(m.root()));
  return m.emit(m.node(inner), layer, inputs);
}

}  // namespace

void fuse_layers(Rewriter& rewriter) {
  const auto layer = [] { return op<Layer>().as(inner); };
  static const Rule rules[] = {
      {fusion::conv_batch_norm, node(is_affine, layer()), fold_affine},
      {fusion::conv_activation, node(is_activation, layer()), append_stage},
      // Of two layers, the add prefers one with no activation, whose epilogue can then stay in registers.
      {fusion::conv_add, node(is_add, layer().where(has_no_stages), y).commutative(), append_stage},
      {fusion::conv_add, node(is_add, layer(), y).commutative(), append_stage},
      {fusion::conv_add, op<Add>(layer().shared(), y).commutative(),
       [](Match& m) {
         return m.decline("the shapes {} and {} may differ", bracketed(m[inner]->type.shape),
                          bracketed(m[y]->type.shape));
       }},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
