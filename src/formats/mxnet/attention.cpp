#include <cmath>

#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

/// Where queries, keys or values lie: in an input (time, batch, heads * parts * depth), as one of each head's parts.
struct Projection {
  size_t input;
  int64_t part;
  int64_t parts;
};

/// As (time, batch * heads, depth).
Value* by_head(Builder& b, const Projection& projection) {
  Value* x = b.input(projection.input);
  b.expect_rank(x, 3);
  const Dims& shape = x->type.shape;
  const auto heads = b.get<int64_t>("heads");
  const int64_t width = shape[2].value();
  require(heads > 0 && heads <= width && width % (heads * projection.parts) == 0,
          "{} heads of {} parts don't divide the last axis of {}", heads, projection.parts, x->type);
  const int64_t depth = width / heads / projection.parts;
  return b.slice(b.reshape(x, {shape[0], shape[1] * heads, width / heads}), 2, projection.part * depth,
                 (projection.part + 1) * depth);
}

auto scores(Projection queries, Projection keys) {
  return single([=](Builder& b) {
    Value* q = b.transpose(by_head(b, queries), {1, 0, 2});
    Value* k = b.transpose(by_head(b, keys), {1, 2, 0});
    b.expect(b.input(keys.input)->type.shape[1], b.input(queries.input)->type.shape[1], "the batch size");
    return with_number(b, "Mul", b.emit("MatMul", {q, k}), 1 / std::sqrt(q->type.shape[2].value()));
  });
}

auto weighted(Projection values) {
  return single([=](Builder& b) {
    Value* v = b.transpose(by_head(b, values), {1, 0, 2});
    Value* weights = b.input(1);
    b.expect_rank(weights, 3);
    const Dims& shape = b.input(values.input)->type.shape;
    return b.reshape(b.transpose(b.emit("MatMul", {weights, v}), {1, 0, 2}),
                     {weights->type.shape[1], shape[1], shape[2].value() / values.parts});
  });
}

}  // namespace

Translations attention_translations() {
  return {
      {"_contrib_interleaved_matmul_selfatt_qk _npx_interleaved_matmul_selfatt_qk", scores({0, 0, 3}, {0, 1, 3})},
      {"_contrib_interleaved_matmul_selfatt_valatt _npx_interleaved_matmul_selfatt_valatt", weighted({0, 2, 3})},
      {"_contrib_interleaved_matmul_encdec_qk _npx_interleaved_matmul_encdec_qk", scores({0, 0, 1}, {1, 0, 2})},
      {"_contrib_interleaved_matmul_encdec_valatt _npx_interleaved_matmul_encdec_valatt", weighted({0, 1, 2})},
  };
}

}  // namespace qfuse::mxnet
