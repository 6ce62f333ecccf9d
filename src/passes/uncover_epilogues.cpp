#include "ops/shape.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool is_function(const Node& node) {
  return node.op.is<Pointwise>() && node.inputs.size() == 1 && !only_converts(node);
}

/// A size without a formula is read from a tensor, and a function of that tensor has the same sizes.
void delay_shapes(Graph& graph) {
  const auto reads_shape = [](const Node* node) { return node->op.is<ShapeOf>(); };
  for (const Node& producer : graph.nodes()) {
    if (producer.outputs.size() != 1) continue;
    std::vector<Node*> shapes = producer.output()->readers;
    if (shapes.size() < 2 || std::erase_if(shapes, std::not_fn(reads_shape)) != 1) continue;
    const Node& function = **std::ranges::find_if_not(producer.output()->readers, reads_shape);
    if (!is_function(function)) continue;
    graph.nodes().splice(std::next(producer.position), graph.nodes(), function.position);
    for (Node* shape : shapes) graph.set_input(*shape, 0, function.output());
  }
}

/// function(view(x)) = view(function(x)), if only such views and functions lie between it and a layer.
Value* hoist(Match& m) {
  Pointwise function = op_of<Pointwise>(m.root());
  const bool has_channels = function.epilogue.channels() > 0;
  if (has_channels && function.channel_axis != m[inner]->type.rank() - 1) return nullptr;
  for (const Value* value = m[inner];; value = value->producer->input(0)) {
    const Node* node = value->producer;
    if (!node || value->readers.size() > 1 || m.graph().is_output(value)) return nullptr;
    if (has_channels && (value->type.rank() == 0 || value->type.shape.back() != m[inner]->type.shape.back()))
      return nullptr;
    if (const auto* layer = node->op.as<Layer>(); layer && !(has_channels && layer->conv)) break;
    if (!is_function(*node) && !node->op.reshapes() && (has_channels || !node->op.is<Transpose>())) return nullptr;
  }
  if (has_channels) function.channel_axis = m[x]->type.rank() - 1;
  const Node& view = m.node(inner);
  Value* result = m.emit(view, view.op, inputs_with(view, m.emit(function, {m[x]})));
  result->type.shape = m[inner]->type.shape;
  return result;
}

}  // namespace

void uncover_epilogues(Rewriter& rewriter) {
  delay_shapes(rewriter.graph());
  static const Rule rule{fusion::conv_activation, node(is_function, node(is_view, x).as(inner).shared()), hoist};
  rewriter.apply({&rule, 1});
}

}  // namespace qfuse::passes
