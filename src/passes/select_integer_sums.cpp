#include "ops/integer_products.hpp"
#include "ops/quantized.hpp"
#include "passes/bytes.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool has_one_zero_point(const Node& node, size_t side) {
  return node.input(side + 2) == nullptr || product(node.input(side + 2)->type.shape) == 1;
}

/// The bytes of a factor, a scale of 1 and its zero point.
std::array<Value*, 3> factor(Match& m, size_t side) {
  Value* bytes = m.root().input(side);
  return {unsigned_bytes(m, bytes), m.constant(Tensor::scalar(1.0F)),
          unsigned_zero_point(m, bytes, m.root().input(side + 2))};
}

bool fits_32_bits(const Dim& depth) {
  return depth.is_constant() && depth.value() > 0 && depth.value() <= max_depth_with_zero_points;
}

Value* to_layer(Match& m) {
  const auto* conv = m.root().op.as<ConvInteger>();
  const Tensor& bytes = m[y]->constant;
  const Value* zero_points = m.root().input(3);
  if (!bytes || bytes.size() == 0 || !has_one_zero_point(m.root(), 0) || !is_constant_or_absent(zero_points) ||
      (zero_points && zero_points->type.rank() > 1) ||
      (conv ? bytes.rank() > Target::max_image_rank : bytes.rank() != 2))
    return nullptr;
  Layer layer{.output_axis = conv ? 0 : 1, .epilogue = {.dtype = DType::i32}};
  if (conv) layer.conv = conv->conv;
  if (!fits_32_bits(bytes.size() / bytes.shape()[layer.output_axis])) return nullptr;
  Value* integers = take_weights(m, layer, m[y], zero_points);
  const auto [data, scale, zero_point] = factor(m, 0);
  return m.emit(layer, {data, integers, scale, zero_point});
}

Value* to_product(Match& m) {
  if (!has_one_zero_point(m.root(), 0) || !has_one_zero_point(m.root(), 1) || !fits_32_bits(m[x]->type.shape.back()))
    return nullptr;
  const auto a = factor(m, 0);
  const auto b = factor(m, 1);
  return m.emit(Int8Product{{.dtype = DType::i32}}, {a[0], a[1], a[2], b[0], b[1], b[2]});
}

}  // namespace

void select_integer_sums(Rewriter& rewriter) {
  static const Rule rules[] = {
      {{}, op<ConvInteger>(x, y), to_layer},
      {{}, op<MatMulInteger>(x, y), to_layer},
      {{}, op<MatMulInteger>(x, y), to_product},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
