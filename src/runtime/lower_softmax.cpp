#include "runtime/lowering.hpp"

namespace qfuse::lowerings {

bool softmax(Planner& /*planner*/, const Node& /*node*/) { return false; }

}  // namespace qfuse::lowerings
