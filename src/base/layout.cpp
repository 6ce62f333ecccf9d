#include "base/layout.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

namespace qfuse {

AxisOrder row_major(int64_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder axis_last(int64_t rank, int64_t axis) {
  AxisOrder order = row_major(rank);
  if (axis >= 0 && axis < rank) std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Layout Layout::dense(const Shape& shape) { return dense(shape, row_major(std::ssize(shape))); }

Layout Layout::dense(const Shape& shape, const AxisOrder& order) {
  Layout layout{shape, std::vector<int64_t>(shape.size()), 0};
  int64_t stride = 1;
  for (const int64_t axis : order | std::views::reverse) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

AxisOrder Layout::order() const {
  AxisOrder order = row_major(rank());
  // An axis of size 1 shares its stride with the axis outside it.
  std::ranges::sort(order, std::greater{},
                    [&](int64_t axis) { return std::tuple(strides[axis], shape[axis] > 1, -axis); });
  return order;
}

bool Layout::is_dense(const AxisOrder& order) const {
  return size() == 0 || order.empty() || row_stride(order) == shape[order.back()];
}

std::optional<int64_t> Layout::row_stride(const AxisOrder& order) const {
  if (order.empty()) return 1;
  const int64_t width = shape[order.back()];
  if (size() == 0) return width;
  if (width > 1 && strides[order.back()] != 1) return std::nullopt;
  std::optional<int64_t> distance;
  int64_t rows = 1;
  for (const int64_t axis : order | std::views::reverse | std::views::drop(1)) {
    if (shape[axis] == 1) continue;
    if (!distance) distance = strides[axis];
    if (*distance < width || strides[axis] != *distance * rows) return std::nullopt;
    rows *= shape[axis];
  }
  return distance.value_or(width);
}

Layout Layout::transposed(std::span<const int64_t> permutation) const {
  Layout result = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[permutation[axis]];
    result.strides[axis] = strides[permutation[axis]];
  }
  return result;
}

Layout Layout::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::broadcast_to(const Shape& target) const {
  const int64_t added = std::ssize(target) - rank();
  Layout result{target, std::vector<int64_t>(target.size()), offset};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (added < 0 || (shape[axis] != 1 && shape[axis] != target[added + axis]))
      fail("cannot broadcast {} to {}", bracketed(shape), bracketed(target));
    if (shape[axis] == target[added + axis]) result.strides[added + axis] = strides[axis];
  }
  return result;
}

std::optional<Layout> Layout::reshaped(const Shape& target) const {
  Layout result = dense(target);
  result.offset = offset;
  if (size() == 0) return result;
  // From the innermost axis out, each new axis takes its elements from a run of old axes that are evenly spaced.
  int64_t old_axis = rank();
  int64_t left = 1;
  int64_t stride = 1;
  for (int64_t axis = std::ssize(target) - 1; axis >= 0; --axis) {
    while (left % target[axis] != 0) {
      if (shape[--old_axis] == 1) continue;
      if (left == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * left) return std::nullopt;
      left *= shape[old_axis];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    left /= target[axis];
  }
  return result;
}

}  // namespace qfuse
