#include "ops/internal.hpp"
#include "passes/passes.hpp"

namespace qfuse::passes {
namespace {

bool has_formulas(const Node& node) {
  const std::optional<Dims>& sizes = node.output()->contents;
  return sizes && !node.op.is<ops::Sizes>() && std::ranges::all_of(*sizes, &Dim::has_formula);
}

}  // namespace

void fold_sizes(Rewriter& rewriter) {
  static const Rule rule{{}, node(has_formulas), [](Match& m) {
                           const Value& sizes = *m.root().output();
                           return m.emit(ops::Sizes{sizes.type, *sizes.contents}, m.graph().inputs());
                         }};
  rewriter.apply({&rule, 1});
}

}  // namespace qfuse::passes
