#include "passes/passes.hpp"

namespace qfuse::passes {

void isolate_dynamic_shapes(Rewriter& /*rewriter*/) {}

}  // namespace qfuse::passes
