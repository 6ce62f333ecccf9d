#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

Value* to_layer(Match& m) {
  std::optional<LinearMap> map = as_linear_map(m.root());
  if (!map) return nullptr;
  Layer layer{.output_axis = map->output_axis, .epilogue = {std::vector(map->bias.size(), map->scale), map->bias}};
  if (const auto* conv = m.root().op.as<Conv>()) layer.conv = *conv;
  return m.emit(layer, {m.root().input(0), m.root().input(1)});
}

bool is_float_gemm(const Node& node) { return node.op.is<Gemm>() && writes_float(node); }

/// A Gemm that is no layer as it stands, in parts that have kernels.
Value* split_gemm(Match& m) {
  const Node& root = m.root();
  const Gemm& gemm = op_of<Gemm>(root);
  const auto matrix = [&](size_t index, int64_t transposed) {
    return transposed != 0 ? m.emit(root, Transpose{Shape{1, 0}}, {root.input(index)}) : root.input(index);
  };
  const auto times = [&](Value* value, float factor) {
    return factor == 1 ? value : m.emit(root, Mul{}, {value, m.constant(Tensor::scalar(factor))});
  };
  const bool leaves_layer = root.input(1)->constant && (gemm.transA != 0 || root.input(2) != nullptr);
  Value* result = leaves_layer ? m.emit(root, Gemm{.transB = gemm.transB}, {matrix(0, gemm.transA), root.input(1)})
                               : m.emit(root, MatMul{}, {matrix(0, gemm.transA), matrix(1, gemm.transB)});
  result = times(result, gemm.alpha);
  if (root.input(2)) result = m.emit(root, Add{}, {result, times(root.input(2), gemm.beta)});
  result->type = root.output()->type;
  return result;
}

std::optional<Stage> as_arithmetic(const Node& node) {
  if (node.inputs.size() != 2 || !node.op.is<Add, Sub, Mul, Div, Min, Max>()) return std::nullopt;
  if (node.op.is<Min>()) return Stage{Stage::Kind::minimum};
  if (node.op.is<Max>()) return Stage{Stage::Kind::maximum};
  if (node.op.is<Add>()) return Stage{Stage::Kind::add};
  if (node.op.is<Sub>()) return Stage{Stage::Kind::subtract};
  if (node.op.is<Mul>()) return Stage{Stage::Kind::multiply};
  if (node.op.is<Div>()) return Stage{Stage::Kind::divide};
  return std::nullopt;
}

Value* to_pointwise(Match& m) {
  const Node& root = m.root();
  const std::string_view label = root.op.name();
  const std::optional<Stage> activation = as_activation(root);
  const std::optional<Affine> affine = as_affine(root);
  const std::optional<Stage> arithmetic = as_arithmetic(root);
  if (!(activation || affine || arithmetic) || !depends_on_data(root.output())) return nullptr;
  if (activation) {
    Pointwise pointwise = one_stage(label, *activation);
    if (activation->kind == Stage::Kind::prelu) {
      pointwise.epilogue.slopes = {root.input(1)->constant.to_vector<float>()};
      pointwise.channel_axis = axis_of(root.input(1)->constant, root.output()->type.rank()).value();
    }
    return m.emit(pointwise, {root.input(0)});
  }
  if (affine && affine->axis && affine->scale.size() > 1)
    return m.emit(Pointwise{std::string(label), {affine->scale, affine->bias}, *affine->axis}, {affine->input});
  if (affine && affine->scale.size() == 1)
    return m.emit(one_stage(label, {Stage::Kind::affine, affine->scale[0], affine->bias[0]}), {affine->input});
  if (!arithmetic) return nullptr;
  Value* result = m.emit(one_stage(label, *arithmetic), root.inputs);
  // Broadcasting can make a size without a formula, and what follows is only known to be equal to the old one.
  result->type.shape = root.output()->type.shape;
  return result;
}

Value* to_average(Match& m) {
  if (m[x]->type.rank() > Target::max_image_rank) return nullptr;
  return m.emit(Average{op_of<AveragePool>(m.root())}, {m[x]});
}

}  // namespace

void select_kernels(Rewriter& rewriter) {
  static const Rule rules[] = {
      {{}, node(writes_float), to_layer},
      {{}, node(is_float_gemm), split_gemm},
      {{}, node(writes_float), to_pointwise},
      {{}, op<AveragePool>(x).where(writes_float), to_average},
      {{}, op<GlobalAveragePool>(x).where(writes_float), [](Match& m) { return m.emit(Average{}, {m[x]}); }},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
