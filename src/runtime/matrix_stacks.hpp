#pragma once

#include <algorithm>
#include <utility>

#include "base/layout.hpp"

namespace qfuse::lowerings {

/// Gives the two stacks of a product the same leading axes. `can_read` says whether the kernel takes a first operand.
inline std::pair<Layout, Layout> pair_stacks(const Layout& a, const Layout& b, bool (*can_read)(const Layout&)) {
  const Shape right(b.shape.end() - 2, b.shape.end());
  // A matrix that serves the whole stack is packed once.
  if (b.size() > 0 && b.size() == element_count(right)) {
    const std::optional<Layout> rows = a.reshaped({a.size() / right[0], right[0]});
    if (rows && can_read(*rows)) return {*rows, b.reshaped(right).value()};
  }
  Shape stack(std::max(a.rank(), b.rank()) - 2, 1);
  for (const Layout* side : {&a, &b})
    std::transform(side->shape.rbegin() + 2, side->shape.rend(), stack.rbegin(), stack.rbegin(), std::ranges::max);
  const auto stacked = [&](const Layout& side) {
    Shape shape = stack;
    shape.insert(shape.end(), side.shape.end() - 2, side.shape.end());
    return side.broadcast_to(shape);
  };
  return {stacked(a), stacked(b)};
}

}  // namespace qfuse::lowerings
