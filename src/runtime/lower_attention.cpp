#include <utility>

#include "kernels/attention.hpp"
#include "ops/tokens.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

using kernels::Attention;
using ops::Attend;

/// The value as it lies, if its features are neighbours.
Placed read_heads(Planner& planner, const Value* value) {
  Placed placed = planner.placed(value);
  if (placed.layout.strides.back() == 1 || placed.layout.shape.back() <= 1) return placed;
  return planner.read(value, row_major(value->type.rank()), Spacing::dense);
}

/// As [batch, heads, tokens, size].
Layout by_head(const Layout& layout, int64_t heads) {
  if (layout.rank() == 4) return layout;
  const int64_t size = layout.shape[2] / heads;
  return {{layout.shape[0], heads, layout.shape[1], size}, {layout.strides[0], size, layout.strides[1], 1}};
}

/// An axis of one element is broadcast.
Attention::Strides strides_of(const Layout& layout) {
  Attention::Strides strides{};
  for (int64_t back = 1; back <= layout.rank(); ++back)
    if (layout.shape.end()[-back] > 1) strides.end()[-back] = layout.strides.end()[-back];
  return strides;
}

}  // namespace

bool attention(Planner& planner, const Node& node) {
  const auto* op = node.op.as<Attend>();
  if (op == nullptr) return false;
  std::vector<Placed> touched;
  std::array<std::optional<Placed>, Attend::places + 1> in;
  for (size_t index = 0; index < in.size(); ++index)
    if (const Value* value = node.input(index))
      in[index] = touched.emplace_back(
          index == Attend::key_bias || index == Attend::pair_bias ? planner.placed(value) : read_heads(planner, value));
  const Placed output = touched.emplace_back(planner.write(node.output(), row_major(3), Spacing::rows));

  const Layout queries = by_head(touched[Attend::queries].layout, op->attending.heads);
  const Layout keys = by_head(touched[Attend::keys].layout, op->attending.key_heads);
  const Layout values = by_head(touched[Attend::values].layout, op->attending.key_heads);
  const auto bias_strides = [](const std::optional<Placed>& bias) {
    return strides_of(bias ? bias->layout : Layout{});
  };
  Attention attention{op->attending,
                      queries.shape[0],
                      queries.shape[2],
                      keys.shape[2],
                      keys.shape[3],
                      values.shape[3],
                      strides_of(queries),
                      strides_of(keys),
                      strides_of(values),
                      strides_of(by_head(output.layout, op->attending.heads)),
                      bias_strides(in[Attend::key_bias]),
                      bias_strides(in[Attend::pair_bias])};
  if (in[Attend::places]) {
    const Shape padded = planner.shape(node.input(Attend::key_bias));
    attention.packed_tokens = std::exchange(attention.keys, padded.back());
    attention.batch = padded[0];
    attention.packs_queries = op->packs_queries;
    if (op->packs_queries) attention.queries = attention.keys;
  }

  StepInfo info = planner.describe(node, node.op.name(), formatted("attention:{}", active_isa()));
  if (op->attending.rounding) info.dtype = "int8";
  kernels::AttentionKernel kernel = kernels::plan_attention(attention, info.macs, active_isa(), planner.threads());
  planner.add_step(
      {std::move(info),
       [in, output, kernel = std::move(kernel)](const Frame& frame) {
         const auto floats = [&](size_t index) { return in[index] ? frame.at<float>(*in[index]) : nullptr; };
         const std::optional<Placed>& places = in[Attend::places];
         kernel({floats(Attend::queries), floats(Attend::keys), floats(Attend::values), floats(Attend::key_bias),
                 floats(Attend::pair_bias), places ? frame.at<int64_t>(*places) : nullptr, frame.at<float>(output)});
       }},
      touched);
  return true;
}

}  // namespace qfuse::lowerings
