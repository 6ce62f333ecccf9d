#include "passes/passes.hpp"

#include "base/name_pattern.hpp"
#include "base/near_names.hpp"

namespace qfuse {
namespace {

void collect_origins(const Graph& graph, Origins& names) {
  for (const Node& node : graph.nodes()) {
    names.insert(names.end(), node.origins.begin(), node.origins.end());
    for (const Attribute& attribute : node.op.attributes())
      if (const auto* inner = std::get_if<Subgraph>(&attribute.value)) collect_origins(**inner, names);
  }
}

}  // namespace

void check_precision(const Graph& graph, const Precision& precision) {
  require(precision.dtype == DType::f32 || precision.dtype == DType::bf16, "the precision cannot be {}",
          precision.dtype);
  if (precision.keep_float.empty()) return;
  require(precision.dtype == DType::bf16, "only the precision bf16 has nodes to keep in float");
  Origins names;
  collect_origins(graph, names);
  for (const std::string& pattern : precision.keep_float)
    if (std::ranges::none_of(names, [&](const std::string& name) { return matches_pattern(name, pattern); }))
      fail("'{}' names no node that runs, so it cannot be kept in float{}", pattern, suggest_near(pattern, names));
}

Optimized optimize(Graph& graph, const Switches& switches, const Precision& precision, bool skip_padding) {
  using namespace passes;
  graph.remove_unused();
  const auto allows = [&](std::string_view fusion) { return switches.allows(fusion); };
  Rewriter rewriter(graph, allows);
  fold_constants(rewriter, false);
  respell_quantized(rewriter);
  expand_deconvolutions(rewriter);
  simplify(rewriter);
  fold_sizes(rewriter);
  match_row_scales(rewriter);
  match_attention(rewriter);
  type_quantized_values(rewriter);
  map_bytes(rewriter, false);
  select_norms(rewriter);
  match_formulas(rewriter);
  select_recurrences(rewriter);
  select_kernels(rewriter);
  select_row_layers(rewriter);
  uncover_epilogues(rewriter);
  keep_int8(rewriter, switches.allows(fusion::int8_reshape));
  map_bytes(rewriter, true);
  fuse_layers(rewriter);
  select_int8_layers(rewriter);
  select_int8_products(rewriter);
  chain_pointwise(rewriter);
  fold_rescaling(rewriter);
  continue_int8_layers(rewriter);
  select_integer_sums(rewriter);
  fold_constants(rewriter, true);
  if (switches.allows(fusion::concat_in_place)) nest_concats(graph);
  if (switches.allows(fusion::skip_pixels)) skip_unread_pixels(graph);
  select_bf16(graph, precision, switches.allows(fusion::fold_casts));
  if (switches.allows(fusion::first_token)) pick_token_early(rewriter);
  if (switches.allows(fusion::merge_layers)) merge_layers(graph);
  Optimized result = switches.allows(fusion::real_tokens) ? pack_tokens(rewriter, skip_padding) : Optimized{};
  for (Graph& prelude : result.preludes) {
    Rewriter own(prelude, allows);
    join_elementwise(own);
  }
  join_elementwise(rewriter);
  graph.verify();
  result.declined.insert(result.declined.begin(), rewriter.declined().begin(), rewriter.declined().end());
  return result;
}

}  // namespace qfuse
