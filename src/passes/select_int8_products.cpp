#include "passes/passes.hpp"

namespace qfuse::passes {

void select_int8_products(Rewriter& /*rewriter*/) {}

}  // namespace qfuse::passes
