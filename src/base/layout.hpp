#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.hpp"

namespace qfuse {

/// The axes of a tensor from outermost to innermost in memory.
using AxisOrder = std::vector<int64_t>;

AxisOrder row_major(int64_t rank);
/// Row-major, but with `axis` innermost.
AxisOrder axis_last(int64_t rank, int64_t axis);
inline AxisOrder channels_last(int64_t rank) { return axis_last(rank, 1); }

/// Where each element of a tensor lies, in elements from the start of its buffer.
struct Layout {
  Shape shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  static Layout dense(const Shape& shape);
  static Layout dense(const Shape& shape, const AxisOrder& order);

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return element_count(shape); }

  /// The axes by falling stride.
  AxisOrder order() const;
  bool is_dense(const AxisOrder& order) const;
  bool is_dense() const { return is_dense(row_major(rank())); }
  /// If the elements form equally spaced dense rows along the last axis of `order`: the distance between rows.
  std::optional<int64_t> row_stride(const AxisOrder& order) const;

  Layout transposed(std::span<const int64_t> permutation) const;
  Layout sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// Repeats elements as NumPy's broadcasting does.
  Layout broadcast_to(const Shape& target) const;
  /// The same elements in logical row-major order under a new shape, if no byte has to move for it.
  std::optional<Layout> reshaped(const Shape& target) const;
};

}  // namespace qfuse
