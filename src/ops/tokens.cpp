#include "ops/tokens.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// An operand of attention, in either form.
struct Heads {
  Dim batch;
  Dim tokens;
  Dim size;

  Heads(const Type& type, int64_t heads)
      : batch(type.shape[0]),
        tokens(type.shape.rbegin()[1]),
        size(type.rank() == 3 ? floor_div(type.shape[2], heads) : type.shape[3]) {
    require(type.rank() == 3 ? !never_equal(size * heads, type.shape[2]) : !never_equal(type.shape[1], heads),
            "{} does not have {} heads", type, heads);
  }
};

}  // namespace

void RoundRows::evaluate(Tensors in, Tensors out) const {
  const Lines lines(in[0].shape(), axis);
  for (int64_t line = 0; line < lines.count(); ++line) {
    const float* from = in[0].elements<float>().data() + lines.start(line);
    float* to = out[0].elements<float>().data() + lines.start(line);
    const int64_t end = lines.length * lines.width;
    float lowest = 0;
    float highest = 0;
    for (int64_t i = 0; i < end; i += lines.width) {
      lowest = std::min(lowest, from[i]);
      highest = std::max(highest, from[i]);
    }
    const Quantization meaning{rounding.scale_of(lowest, highest), rounding.zero_point};
    for (int64_t i = 0; i < end; i += lines.width)
      to[i] = std::isnan(from[i]) ? from[i] : meaning.dequantize(meaning.quantize(from[i]));
  }
}

Type QuantizeRows::infer(const Operands& in) const {
  Dims shape = in[0].shape;
  shape.back() = scaled_row_bytes(shape.back().value());
  return {DType::u8, std::move(shape)};
}

Type Attend::infer(const Operands& in) const {
  const Heads q(in[queries], attending.heads);
  const Heads k(in[keys], attending.key_heads);
  const Heads v(in[values], attending.key_heads);
  require(!never_equal(q.size, k.size), "the queries {} do not fit the keys {}", in[queries], in[keys]);
  require(!never_equal(k.tokens, v.tokens), "the keys {} do not fit the values {}", in[keys], in[values]);
  if (!in.has(places)) {
    require_broadcasts_to({DType::f32, broadcast({k.batch}, {v.batch})}, {q.batch}, "the batch of the keys");
    if (in.has(key_bias)) require_broadcasts_to(in[key_bias], {q.batch, 1, 1, k.tokens}, "the mask");
    if (in.has(pair_bias))
      require_broadcasts_to(in[pair_bias], {q.batch, attending.heads, q.tokens, k.tokens}, "the mask");
  }
  return {DType::f32, {q.batch, q.tokens, v.size * attending.heads}};
}

/// Packed sequences count as equally long.
Dim Attend::multiply_adds(const Operands& in, const Type& output) const {
  const Heads k(in[keys], attending.key_heads);
  const Dim pairs = output.shape[0] * output.shape[1] * k.tokens;
  const Dim sequences = in.has(places) ? in[key_bias].shape[0] : 1;
  return sequences == 0 ? 0 : floor_div(pairs, sequences) * (k.size * attending.heads + output.shape[2]);
}

}  // namespace qfuse::ops
