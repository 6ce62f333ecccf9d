#include "passes/passes.hpp"

namespace qfuse {

std::vector<Declined> optimize(Graph& graph, const Switches& switches, const Precision& precision) {
  using namespace passes;
  graph.remove_unused();
  Rewriter rewriter(graph, [&](std::string_view fusion) { return switches.allows(fusion); });
  fold_constants(rewriter, false);
  expand_deconvolutions(rewriter);
  simplify(rewriter);
  fold_sizes(rewriter);
  isolate_dynamic_shapes(rewriter);
  type_quantized_values(rewriter);
  match_formulas(rewriter);
  select_recurrences(rewriter);
  select_kernels(rewriter);
  keep_int8(rewriter, switches.allows(fusion::int8_reshape));
  fuse_layers(rewriter);
  select_int8_layers(rewriter);
  select_int8_products(rewriter);
  chain_pointwise(rewriter);
  fold_rescaling(rewriter);
  fold_constants(rewriter, true);
  if (switches.allows(fusion::skip_pixels)) skip_unread_pixels(graph);
  select_bf16(graph, precision, switches.allows(fusion::fold_casts));
  graph.verify();
  return rewriter.declined();
}

}  // namespace qfuse
