#include "passes/passes.hpp"

namespace qfuse::passes {

void select_bf16(Rewriter& /*rewriter*/, const Precision& /*precision*/) {}

}  // namespace qfuse::passes
