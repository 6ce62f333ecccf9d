#include <cmath>
#include <limits>

#include "formats/onnx/expansion.hpp"
#include "ops/linear_attention.hpp"
#include "ops/registry.hpp"

namespace qfuse::onnx {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// [batch, tokens, heads × width] as [batch, heads, tokens, width]. An input of four axes has that form already.
Term split_heads(Expansion& g, int64_t index, int64_t heads) {
  if (g.input(0).rank() != 3) return g.input(index, 4);
  require(heads > 0, "inputs of three axes need a number of heads");
  return g.input(index, 3).split_heads(heads);
}

/// Undoes that.
Term join_heads(Expansion& g, Term x) { return g.input(0).rank() == 3 ? x.join_heads() : x; }

/// Where several heads of `x` share a head of `shared`, their rows are stacked, so that nothing is repeated.
Term multiply_heads(Expansion& g, Term x, Term shared, Term query) {
  if (query.type().shape[1] == shared.type().shape[1]) return g("MatMul", {x, shared});
  const Term rows = query.size(1) / shared.size(1) * query.size(2);
  const Term stacked = x.reshape({query.size(0), shared.size(1), rows, shared.size(2)});
  return g("MatMul", {stacked, shared}).reshape({query.sizes(0, 3), shared.size(3)});
}

struct Bias {
  /// What is added to the scores. Empty for nothing.
  Term term{};
  bool may_hide_all_keys = false;
};

Bias attention_bias(Expansion& g, Term query, Term key) {
  Bias bias;
  const auto add = [&](Term more) {
    if (more.type().dtype == DType::boolean) more = g("Where", {more, query.like(0), query.like(minus_infinity)});
    more = more.cast(query.type().dtype);
    bias.term = bias.term ? bias.term + more : more;
  };
  if (const Term mask = g.optional_input(3)) {
    add(mask);
    if (mask.rank() > 0 && mask.type().shape.back() != key.type().shape[2]) {
      const Term pads = g.concat({g.list(0), key.size(2) - mask.size(-1)});
      bias.term = g("Pad", {bias.term, pads, query.like(minus_infinity), g.list(-1)});
    }
  }
  const Term lengths = g.optional_input(6) ? g.input(6, 1).unsqueeze({1, 2, 3}) : Term{};
  if (lengths) add(g("Less", {key.size(2).count_up(), lengths}));
  const int64_t left = g.integer("left_window_size", -1);
  int64_t right = g.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "a window's size cannot be below -1");
  if (g.integer("is_causal", 0) != 0) right = 0;
  bias.may_hide_all_keys = bias.term || left >= 0;
  if (left < 0 && right < 0) return bias;

  // The queries are the last of the tokens that a cache holds.
  Term positions = query.size(2).count_up(1);
  if (g.optional_input(4)) positions = positions + g.input(4).size(2);
  if (lengths) positions = positions + (lengths - query.size(2));
  const Term ahead = key.size(2).count_up() - positions;
  if (left >= 0) add(g("GreaterOrEqual", {ahead, g.list(-left)}));
  if (right >= 0) add(g("LessOrEqual", {ahead, g.list(right)}));
  return bias;
}

Term attention_scale(Expansion& g, Term query) {
  if (const auto scale = g.take<float>("scale")) return query.like(*scale);
  if (const Dim& width = query.type().shape[3]; width.is_constant()) return query.like(1 / std::sqrt(width.value()));
  return g("Reciprocal", {g("Sqrt", {query.size(3).cast(query.type().dtype)})});
}

Terms attention(Expansion& g) {
  const Term query = split_heads(g, 0, g.integer("q_num_heads", 0));
  const int64_t shared_heads = g.integer("kv_num_heads", 0);
  Term key = split_heads(g, 1, shared_heads);
  Term value = split_heads(g, 2, shared_heads);
  if (g.optional_input(4) || g.optional_input(5)) {
    require(!g.optional_input(6), "nonpad_kv_seqlen cannot be given together with a past");
    key = g.concat({g.input(4, 4), key}, 2);
    value = g.concat({g.input(5, 4), value}, 2);
  }

  const Term raw = multiply_heads(g, query, key.transpose({0, 1, 3, 2}), query) * attention_scale(g, query);
  const float cap = g.real("softcap", 0);
  const Term capped = cap > 0 ? g("Tanh", {raw / cap}) * cap : raw;
  const Bias bias = attention_bias(g, query, key);
  // A query that may see no key gives zeros. Its bias is dropped, so that no NaN arises on the way.
  Term finite_bias = bias.term;
  Term is_blind;
  if (bias.may_hide_all_keys) {
    const Term rows = bias.term.rank() > 0 ? bias.term.reduce("ReduceMax", {-1}) : bias.term;
    is_blind = g("IsInf", {rows}, {{"detect_positive", 0}});
    finite_bias = g("Where", {is_blind, query.like(0), bias.term});
  }
  const Term scores = bias.term ? capped + finite_bias : capped;
  const bool in_float64 = g.dtype("softmax_precision", DType::f32) == DType::f64;
  Term weights = g("Softmax", {in_float64 ? scores.cast(DType::f64) : scores}).cast(query.type().dtype);
  if (is_blind) weights = g("Where", {is_blind, query.like(0), weights});
  const Term result = join_heads(g, multiply_heads(g, weights, value.cast(query.type().dtype), query));

  const int64_t stage = g.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode cannot be {}", stage);
  Term shown = stage == 0 ? raw : capped;
  if (g.wants_output(3) && stage == 2 && bias.term) shown = capped + bias.term;
  if (g.wants_output(3) && stage == 3) shown = weights;
  return {result, key, value, shown};
}

Terms rotary_embedding(Expansion& g) {
  const Term x = split_heads(g, 0, g.integer("num_heads", 0));
  const int64_t turned = g.integer("rotary_embedding_dim", 0);
  require(turned >= 0, "rotary_embedding_dim cannot be {}", turned);
  const Term width = turned > 0 ? g.list(turned) : x.size(3);
  const Term half = width / 2;
  const auto angles = [&](int64_t index) {
    const Term table = g.optional_input(3) ? g("Gather", {g.input(index, 2), g.input(3, 2)}) : g.input(index, 3);
    return table.slice(2, g.list(0), half).unsqueeze({1});
  };
  const Term cos = angles(1);
  const Term sin = angles(2);
  // The two parts of each pair are neighbours, or half of the width apart.
  const bool interleaved = g.integer("interleaved", 0) != 0;
  const int64_t axis = interleaved ? 4 : 3;
  const Term pairs = (turned > 0 ? x.slice(3, g.list(0), width) : x)
                         .reshape({x.sizes(0, 3), interleaved ? half : g.list(2), interleaved ? g.list(2) : half});
  const auto part = [&](int64_t index) {
    return g("Gather", {pairs, g.constant(Tensor::scalar(index))}, {{"axis", axis}});
  };
  const Term real = part(0);
  const Term imaginary = part(1);
  const Terms parts{(real * cos - imaginary * sin).unsqueeze({axis}), (real * sin + imaginary * cos).unsqueeze({axis})};
  const Term rotated = g.concat(parts, axis).reshape({x.sizes(0, 3), width});
  return {join_heads(g, turned > 0 ? g.concat({rotated, x.slice(3, width, x.size(3))}, 3) : rotated)};
}

/// Writes new tokens into a cache.
Terms tensor_scatter(Expansion& g) {
  const Term cache = g.input(0);
  const Term update = g.input(1, cache.rank());
  const int64_t axis = normalize_axis(g.integer("axis", -2), cache.rank());
  const std::string mode = g.text("mode", "linear");
  require(axis > 0 && (mode == "linear" || mode == "circular"), "it cannot write along axis {} in the mode '{}'", axis,
          mode);
  Term places = update.size(axis).count_up(cache.rank() - 1 - axis);
  if (g.optional_input(2))
    places = places + g.input(2, 1).reshape({update.size(0), g.list(Shape(cache.rank() - 1, 1))});
  if (mode == "circular") places = g("Mod", {places, cache.size(axis)});
  return {g("ScatterElements", {cache, g("Expand", {places, update.shape()}), update}, {{"axis", axis}})};
}

Terms causal_conv_with_state(Expansion& g) {
  const Term x = g.input(0, 3);
  const Term weights = g.input(1, 3);
  const int64_t dilation = g.integer("dilation", 1);
  const std::string activation = g.text("activation", "none");
  require(activation == "none" || activation == "silu" || activation == "swish", "activation cannot be '{}'",
          activation);
  const Term memory = (weights.size(2) - 1) * g.list(dilation);
  const Term past = g.optional_input(3) ? g.input(3, 3) : g("Expand", {x.like(0), g.concat({x.sizes(0, 2), memory})});
  const Term all = g.concat({past, x}, 2);
  // One more position, which is dropped again, lets the window fit where there is no new sample.
  const Term y = g("Conv", {all, weights, g.optional_input(2)},
                   {{"group", weights.type().shape[0].value()}, {"dilations", Shape{dilation}}, {"pads", Shape{0, 1}}})
                     .slice(2, g.list(0), x.size(2));
  return {activation == "none" ? y : y * g("Sigmoid", {y}), all.slice(2, x.size(2), all.size(2))};
}

/// The states after each token are large, so the operator makes them only if it is told to.
Terms linear_attention(Expansion& g) {
  if (!g.wants_output(2)) return {};
  auto op = *ops::make_op("LinearAttention", g.remaining_attributes()).as<ops::LinearAttention>();
  op.keeps_states = true;
  return g.add(op, {g.input(0), g.input(1), g.input(2), g.optional_input(3), g.optional_input(4), g.optional_input(5)});
}

}  // namespace

std::span<const Expander> attention_expanders() {
  static constexpr Expander expanders[] = {
      {"Attention", attention},
      {"CausalConvWithState", causal_conv_with_state},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
      {"TensorScatter", tensor_scatter},
  };
  return expanders;
}

}  // namespace qfuse::onnx
