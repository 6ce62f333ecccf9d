#include "ops/checks.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

Value* list(Match& m, const std::vector<int64_t>& integers) { return m.constant(Tensor::vector(integers)); }

/// Exporters spell a global average pool as a mean over the spatial axes.
Value* mean_to_pool(Match& m) {
  const Node& mean = m.root();
  const Type& image = m[x]->type;
  if (image.dtype != DType::f32 || image.rank() < 4 || !m[y]->constant) return nullptr;
  std::vector<int64_t> axes = normalize_axes(m[y]->constant.to_vector<int64_t>(), image.rank());
  std::ranges::sort(axes);
  if (std::ssize(axes) != image.rank() - 2 || axes[0] != 2) return nullptr;
  Value* pooled = m.emit(GlobalAveragePool{}, {m[x]});
  return op_of<ReduceMean>(mean).keepdims != 0 ? pooled : m.emit(Flatten{}, {pooled});
}

/// x[:, i] needs no copy.
Value* gather_to_slice(Match& m) {
  const Type& data = m[x]->type;
  const int64_t axis = normalize_axis(op_of<Gather>(m.root()).axis, data.rank());
  if (!m[y]->constant || m[y]->type.rank() != 0 || m[x]->contents || !data.shape[axis].is_constant()) return nullptr;
  const int64_t size = data.shape[axis].value();
  const int64_t given = m[y]->constant.to_vector<int64_t>()[0];
  if (given < -size || given >= size) return nullptr;
  const int64_t index = given < 0 ? given + size : given;
  Value* axes = list(m, {axis});
  return m.emit(Squeeze{}, {m.emit(Slice{}, {m[x], list(m, {index}), list(m, {index + 1}), axes}), axes});
}

/// Converters from TensorFlow spell the bounds of an activation as Min and Max, at times with one for each channel.
Value* bound_to_clip(Match& m) {
  const Tensor& bounds = m[y]->constant;
  if (!bounds || bounds.size() == 0 || m.root().inputs.size() != 2 || m[x]->type != m.root().output()->type)
    return nullptr;
  const float bound = bounds.elements<float>()[0];
  if (std::ranges::count(bounds.elements<float>(), bound) != bounds.size()) return nullptr;
  Value* scalar = m.constant(Tensor::scalar(bound));
  return m.emit(Clip{}, m.root().op.is<Max>() ? std::vector{m[x], scalar} : std::vector<Value*>{m[x], nullptr, scalar});
}

Value* remove_cast(Match& m) {
  const DType dtype = m.root().output()->type.dtype;
  if (m[x]->type.dtype == dtype) return m[x];
  const auto same_cast = [&](const Node* other) {
    return other->op.is<Cast>() && other->input(0) == m[x] && other->output()->type.dtype == dtype;
  };
  if (std::ranges::count_if(m[x]->readers, same_cast) == 1) return nullptr;
  const Node& first = *std::ranges::find_if(m.graph().nodes(), same_cast, [](const Node& other) { return &other; });
  return &first == &m.root() ? nullptr : first.output();
}

/// GPT-2 flattens batch and tokens around each Gemm, which keeps what follows from joining it.
Value* unflatten_gemm(Match& m) {
  const Node& node = m.node(inner);
  const Gemm& gemm = op_of<Gemm>(node);
  const Dims& from = m[x]->type.shape;
  const Dims& to = m.root().output()->type.shape;
  if (!m[weights]->constant || gemm.transA != 0 || gemm.alpha != 1 || gemm.beta != 1 || !as_linear_map(node) ||
      from.size() < 3 || to.size() < 3 || to.back() != m[inner]->type.shape[1] || !m[y]->contents ||
      std::ranges::count(*m[y]->contents, 0) > 0)
    return nullptr;
  Dims tokens = to;
  tokens.back() = m[weights]->type.shape[gemm.transB != 0 ? 1 : 0];
  Value* data = m[x];
  if (from != tokens) {
    Value* outer = m.emit(Slice{}, {m[y], list(m, {0}), list(m, {-1})});
    data = m.emit(m.root().op, {data, m.emit(Concat{}, {outer, list(m, {tokens.back().value()})})});
  }
  Value* matrix = m[weights];
  if (gemm.transB != 0) {
    matrix = m.constant(Op(Transpose{}).evaluate({&matrix->constant, 1})[0]);
    matrix->name = m[weights]->name;
  }
  Value* product = m.emit(node, MatMul{}, {data, matrix});
  product->type = m.root().output()->type;
  return node.input(2) ? m.emit(node, Add{}, {product, node.input(2)}) : product;
}

}  // namespace

void simplify(Rewriter& rewriter) {
  static const Rule rules[] = {
      {{}, op<Identity>(x), [](Match& m) { return m[x]; }},
      {{}, op<Sum>(x, y), [](Match& m) { return m.root().inputs.size() == 2 ? m.emit(Add{}, {m[x], m[y]}) : nullptr; }},
      {{}, op<ReduceMean>(x, y), mean_to_pool},
      {{}, op<Min>(x, y).commutative().where(writes_float), bound_to_clip},
      {{}, op<Max>(x, y).commutative().where(writes_float), bound_to_clip},
      {{}, op<Gather>(x, y), gather_to_slice},
      {fusion::remove_casts, op<Cast>(x), remove_cast},
      {fusion::reshape_view, op<Reshape>(op<Gemm>(node(is_reshape, x).shared(), weights).as(inner), y), unflatten_gemm},
  };
  rewriter.apply(rules);
  sink_transposes(rewriter);
  fold_pads(rewriter);
}

}  // namespace qfuse::passes
