#include "passes/passes.hpp"

namespace qfuse::passes {

void expand_deconvolutions(Rewriter& /*rewriter*/) {}

}  // namespace qfuse::passes
