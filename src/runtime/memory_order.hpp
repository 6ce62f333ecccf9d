#pragma once

#include "ops/slices.hpp"
#include "runtime/lowering.hpp"

// For the kernels that take a tensor in whichever order it lies.
namespace qfuse::lowerings {

/// Where a kernel that takes any strides writes. A concat joins rows of one element faster than they are put in place.
inline Placed write_rows(Planner& planner, const Value* value, const AxisOrder& order) {
  const bool has_rows = !order.empty() && planner.shape(value)[order.back()] > 1;
  return planner.write(value, order, has_rows ? Spacing::rows : Spacing::dense);
}

/// The order in which the value lies, or the nearest to it in which these axes are neighbours, or even the `last`.
inline AxisOrder order_joining(Planner& planner, const Value* value, std::span<const int64_t> axes, bool last = false) {
  const Layout layout = planner.placed(value).layout;
  AxisOrder order = layout.order();
  const auto is_other = [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; };
  const auto innermost = std::find_if(order.rbegin(), order.rend(),
                                      [&](int64_t axis) { return !is_other(axis) && layout.shape[axis] > 1; });
  const auto end = last || innermost == order.rend() ? order.end() : innermost.base();
  std::stable_partition(order.begin(), end, is_other);
  std::stable_partition(end, order.end(), std::not_fn(is_other));
  return order;
}

/// A tensor in such an order, around those axes.
inline ops::Lines lines_along(const Shape& shape, const AxisOrder& order, std::span<const int64_t> axes) {
  Shape sizes{1, 1, 1};
  for (size_t place = 0; const int64_t axis : order) {
    place = std::ranges::count(axes, axis) > 0 ? 1 : place == 0 ? 0 : 2;
    sizes[place] *= shape[axis];
  }
  return {sizes, 1};
}

}  // namespace qfuse::lowerings
