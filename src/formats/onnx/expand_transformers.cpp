#include <cmath>
#include <limits>

#include "formats/onnx/expansion.hpp"
#include "ops/logic.hpp"
#include "ops/normalization.hpp"

// The operators that ONNX Runtime's optimizer makes of a transformer. They are taken apart again, since the passes find
// their blocks in any spelling.
namespace qfuse::onnx {
namespace {

Term plus(Term x, Term optional) { return optional ? x + optional : x; }

Term pick(Expansion& g, Term stack, int64_t index) { return g("Gather", {stack, g.constant(Tensor::scalar(index))}); }

void refuse_input(Expansion& g, int64_t index, std::string_view name) {
  require(!g.optional_input(index), "the input {} is not supported", name);
}

/// Queries, keys and values, as [batch, heads, tokens, size].
struct Heads {
  Term query;
  Term key;
  Term value;
};

int64_t head_count(Expansion& g) {
  const int64_t heads = g.integer("num_heads", 0);
  require(heads > 0, "num_heads cannot be {}", heads);
  return heads;
}

/// For the ends of the sequences, which their starts may follow.
Term within_bounds(Expansion& g, Term bounds, const Heads& heads) {
  // In float, which has kernels. Ends that were counted in float need not be rounded first.
  const Node* cast = bounds.value->producer;
  if (cast && cast->op.is<ops::Cast>() && cast->input(0)->type.dtype == DType::f32) bounds.value = cast->input(0);
  bounds = bounds.cast(DType::f32);
  const Term counts = (heads.key.size(2).count_up() + 1).cast(DType::f32);
  const auto is_before = [&](Term bound) { return g("LessOrEqual", {counts, bound}); };
  if (bounds.type().shape[0] == heads.query.type().shape[0]) return is_before(bounds.unsqueeze({1, 2, 3}));
  const Term batch = heads.query.size(0);
  const Term missing_starts = g("Expand", {bounds.like(0), batch * 2 - bounds.size(0)});
  const Term both = g.concat({bounds, missing_starts}).reshape({g.list(2), batch, g.list({1, 1, 1})});
  return g("And", {is_before(pick(g, both, 0)), g("Not", {is_before(pick(g, both, 1))})});
}

/// Broadcasts to the scores.
Term visible_keys(Expansion& g, Term mask, const Heads& heads) {
  require(is_integer(mask.type().dtype) && mask.rank() >= 1 && mask.rank() <= 4, "the mask cannot be {}", mask.type());
  if (mask.rank() == 1) return within_bounds(g, mask, heads);
  mask = mask.cast(DType::f32);
  const Term keys = heads.key.size(2);
  // With four axes, it is made for the longest sequence.
  if (mask.rank() == 4) mask = mask.slice(2, keys - heads.query.size(2), keys).slice(3, g.list(0), keys);
  return g("Greater", {mask.unsqueeze(mask.rank() == 2 ? Shape{1, 2} : Shape(4 - mask.rank(), 1)), mask.like(0)});
}

Term attend(Expansion& g, const Heads& heads, Term mask, Term bias) {
  const auto& [query, key, value] = heads;
  const float given_scale = g.real("scale", 0);
  const float hidden = g.real("mask_filter_value", -10000);
  const Dim& size = query.type().shape[3];
  require(given_scale != 0 || size.is_constant(), "without a scale, its heads must have a fixed size");
  Term scores = g("MatMul", {query, key.transpose({0, 1, 3, 2})}) *
                (given_scale != 0 ? given_scale : 1 / std::sqrt(size.value()));
  scores = plus(scores, bias);
  if (mask) scores = scores + g("Where", {visible_keys(g, mask, heads), query.like(0), query.like(hidden)});
  if (g.integer("unidirectional", 0) != 0) {
    const Term positions = query.size(2).count_up(1) + (key.size(2) - query.size(2));
    // A key that the mask hides still outweighs a later one, unless both get the lowest number.
    constexpr float lowest = std::numeric_limits<float>::lowest();
    const Term is_earlier = g("LessOrEqual", {key.size(2).count_up(), positions});
    scores = mask && hidden <= lowest ? g("Where", {is_earlier, scores, query.like(lowest)})
                                      : scores + g("Where", {is_earlier, query.like(0), query.like(-INFINITY)});
  }
  return g("MatMul", {g("Softmax", {scores}), value}).join_heads();
}

/// For one product that gives the queries, keys and values. `past` and the second result stack keys and values.
Terms attend_packed(Expansion& g, Term packed, Term mask, Term past, Term bias) {
  for (const std::string_view option : {"do_rotary", "past_present_share_buffer"})
    require(g.integer(option, 0) == 0, "{} is not supported", option);
  const Dim& width = packed.type().shape[2];
  require(width.is_constant(), "its weights must have fixed sizes");
  const Shape sizes = g.take<Shape>("qkv_hidden_sizes").value_or(Shape(3, width.value() / 3));
  const auto fits = [&](int64_t size) { return size > 0 && size < width.value(); };
  require(sizes.size() == 3 && std::ranges::all_of(sizes, fits) && sizes[0] + sizes[1] + sizes[2] == width.value(),
          "the {} columns of its weights are not queries, keys and values of the sizes {}", width, bracketed(sizes));
  const int64_t count = head_count(g);
  int64_t end = 0;
  const auto next = [&](int64_t size) {
    end += size;
    return packed.slice(2, g.list(end - size), g.list(end)).split_heads(count);
  };
  Heads heads{next(sizes[0]), next(sizes[1]), next(sizes[2])};
  if (past) {
    heads.key = g.concat({pick(g, past, 0), heads.key}, 2);
    heads.value = g.concat({pick(g, past, 1), heads.value}, 2);
  }
  const Term result = attend(g, heads, mask, bias);
  if (!g.wants_output(1)) return {result};
  return {result, g.concat({heads.key.unsqueeze({0}), heads.value.unsqueeze({0})})};
}

Term optional_input(Expansion& g, int64_t index, int64_t rank) {
  return g.optional_input(index) ? g.input(index, rank) : Term{};
}

Terms attention(Expansion& g) {
  refuse_input(g, 6, "past_sequence_length");
  g.take<int64_t>("rotary_embedding_dim");
  const Term packed = plus(g("MatMul", {g.input(0, 3), g.input(1, 2)}), optional_input(g, 2, 1));
  return attend_packed(g, packed, g.optional_input(3), optional_input(g, 4, 5), optional_input(g, 5, 4));
}

Terms quantized_attention(Expansion& g) {
  const Term data = g("DequantizeLinear", {g.input(0, 3), g.input(3), g.optional_input(6)});
  const Term weights = g("DequantizeLinear", {g.input(1, 2), g.input(4), g.optional_input(7)});
  return attend_packed(g, g("MatMul", {data, weights}) + g.input(2, 1), g.optional_input(5), optional_input(g, 8, 5),
                       {});
}

Terms multi_head_attention(Expansion& g) {
  refuse_input(g, 8, "past_sequence_length");
  refuse_input(g, 9, "cache_indirection");
  require(!g.wants_output(3), "the output qk is not supported");
  require(g.optional_input(1) && g.optional_input(2), "queries, keys and values in one input are not supported");
  const int64_t count = head_count(g);
  Term end = g.list(0);
  const auto operand = [&](int64_t index) {
    // What is split into heads already has its bias too.
    if (index > 0 && g.input(1).rank() == 4) return g.input(index, 4);
    const Term x = g.input(index, 3);
    if (!g.optional_input(3)) return x.split_heads(count);
    const Term begin = std::exchange(end, end + x.size(2));
    return (x + g.input(3, 1).slice(0, begin, end)).split_heads(count);
  };
  Heads heads{operand(0), operand(1), operand(2)};
  if (g.optional_input(6) || g.optional_input(7)) {
    heads.key = g.concat({g.input(6, 4), heads.key}, 2);
    heads.value = g.concat({g.input(7, 4), heads.value}, 2);
  }
  return {attend(g, heads, g.optional_input(4), optional_input(g, 5, 4)), heads.key, heads.value};
}

float epsilon_of(Expansion& g) { return g.real("epsilon", 1e-12F); }

Terms layer_norm(Expansion& g, Term x, Term scale, Term bias) {
  return g.add(ops::LayerNormalization{.epsilon = epsilon_of(g)}, {x, scale, bias});
}

/// The bias comes first, so that it joins the layer in front.
Term skip_sum(Expansion& g, int64_t bias) { return plus(g.input(0), g.optional_input(bias)) + g.input(1); }

Terms skip_layer_norm(Expansion& g) {
  const Term sum = skip_sum(g, 4);
  Terms outputs = layer_norm(g, sum, g.input(2), g.optional_input(3));
  outputs.push_back(sum);
  return outputs;
}

Terms skip_rms_norm(Expansion& g) {
  require(!g.wants_output(1) && !g.wants_output(2), "the outputs mean and inv_std_var are not supported");
  const Term sum = skip_sum(g, 3);
  return {sum.over_root_mean_square({-1}, epsilon_of(g)) * g.input(2), {}, {}, sum};
}

Terms embed_layer_norm(Expansion& g) {
  g.take<int64_t>("mask_index_type");
  const Term ids = g.input(0, 2);
  const Term positions = g.optional_input(8) ? g.input(8, 2) : ids.size(1).count_up();
  Term sum = g("Gather", {g.input(2, 2), ids}) + g("Gather", {g.input(3, 2), positions});
  if (g.optional_input(1) || g.optional_input(4)) sum = sum + g("Gather", {g.input(4, 2), g.input(1, 2)});
  Term lengths;
  if (g.wants_output(1)) {
    const Term mask = g.optional_input(7) ? g.input(7, 2).cast(DType::f32) : Term{};
    lengths = mask ? g("Equal", {mask, mask.like(1)}).cast(DType::f32).reduce("ReduceSum", {1}, 0).cast(DType::i32)
                   : g("Expand", {g.constant(Tensor::scalar(int32_t{0})), ids.size(0)});
  }
  return {layer_norm(g, sum, g.input(5), g.input(6))[0], lengths, sum};
}

Terms gelu(Expansion& g, Term bias, std::string approximate) {
  return {g("Gelu", {plus(g.input(0), bias)}, {{"approximate", std::move(approximate)}})};
}

Terms quick_gelu(Expansion& g) { return {g.input(0) * g("Sigmoid", {g.input(0) * g.real("alpha", 1.702F)})}; }

Terms fused_matmul(Expansion& g) {
  const auto operand = [&](int64_t index, std::string_view transposes, std::string_view moves_batch) {
    const Term x = g.input(index);
    const bool swaps = g.integer(transposes, 0) != 0;
    const bool rotates = g.integer(moves_batch, 0) != 0;
    if ((!swaps && !rotates) || x.rank() < 2) return x;
    Shape axes = row_major(x.rank());
    if (rotates) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    if (swaps) std::swap(axes.end()[-2], axes.back());
    return x.transpose(axes);
  };
  return {g("MatMul", {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")}) * g.real("alpha", 1)};
}

}  // namespace

std::span<const Expander> transformer_expanders() {
  static constexpr Expander expanders[] = {
      {"com.microsoft.Attention", attention},
      {"com.microsoft.BiasGelu", [](Expansion& g) { return gelu(g, g.input(1), "none"); }},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", [](Expansion& g) { return gelu(g, g.optional_input(1), "tanh"); }},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.Gelu", [](Expansion& g) { return gelu(g, {}, "none"); }},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
  };
  return expanders;
}

}  // namespace qfuse::onnx
