#include "ops/elementwise.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

Pointwise one_stage(std::string_view label, Stage stage) { return {std::string(label), {.stages = {stage}}}; }

Value* to_layer(Match& m) {
  std::optional<LinearMap> map = as_linear_map(m.root());
  if (!map) return nullptr;
  Layer layer{.output_axis = map->output_axis, .epilogue = {std::vector(map->bias.size(), map->scale), map->bias}};
  if (const auto* conv = m.root().op.as<Conv>()) layer.conv = *conv;
  return m.emit(layer, {m.root().input(0), m.root().input(1)});
}

Value* to_pointwise(Match& m) {
  const Node& root = m.root();
  const std::string_view label = root.op.name();
  if (const std::optional<Stage> activation = as_activation(root))
    return m.emit(one_stage(label, *activation), {root.input(0)});
  if (const std::optional<Affine> affine = as_affine(root)) {
    if (affine->axis && affine->scale.size() > 1)
      return m.emit(Pointwise{std::string(label), {affine->scale, affine->bias}, *affine->axis}, {affine->input});
    if (affine->scale.size() == 1)
      return m.emit(one_stage(label, {Stage::Kind::affine, affine->scale[0], affine->bias[0]}), {affine->input});
  }
  return is_residual_add(root) ? m.emit(one_stage(label, {Stage::Kind::add}), root.inputs) : nullptr;
}

Value* to_average(Match& m) {
  if (m[x]->type.rank() > Target::max_image_rank) return nullptr;
  return m.emit(Average{op_of<AveragePool>(m.root())}, {m[x]});
}

}  // namespace

void select_kernels(Rewriter& rewriter) {
  // Formulas of several nodes come first, while their parts are still ONNX's.
  static const Rule formulas[] = {
      {fusion::silu, op<Mul>(x, op<Sigmoid>(x)).commutative().where(writes_float),
       [](Match& m) { return m.emit(one_stage("SiLU", {Stage::Kind::silu}), {m[x]}); }},
  };
  static const Rule single_nodes[] = {
      {{}, node(writes_float), to_layer},
      {{}, node(writes_float), to_pointwise},
      {{}, op<AveragePool>(x).where(writes_float), to_average},
      {{}, op<GlobalAveragePool>(x).where(writes_float), [](Match& m) { return m.emit(Average{}, {m[x]}); }},
  };
  rewriter.apply(formulas);
  rewriter.apply(single_nodes);
}

}  // namespace qfuse::passes
