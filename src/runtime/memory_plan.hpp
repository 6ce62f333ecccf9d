#pragma once

#include <span>

#include "runtime/plan.hpp"

namespace qfuse {

/// Places the arena's buffers so that no two that are alive at once overlap. Returns the arena's size.
int64_t place_in_arena(std::span<Buffer> buffers);

}  // namespace qfuse
