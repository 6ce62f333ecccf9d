#pragma once

#include <span>

#include "base/tensor.hpp"

namespace qfuse::ops {

/// A dense tensor seen as [planes, length, width] around one of its axes. A line is the elements along that axis.
struct Lines {
  int64_t planes;
  int64_t length;
  int64_t width;

  /// The axis may be negative.
  Lines(const Shape& shape, int64_t axis);
  int64_t count() const { return planes * width; }
  /// Where a line starts. Its elements are `width` apart.
  int64_t start(int64_t line) const {
    return width == 1 ? line * length : line / width * length * width + line % width;
  }
};

/// Sees `data` as `planes` equal lists of slices of `width` elements, and fills `output` with the slices at `picks` of
/// each. The picks must be in range.
void gather_slices(const Tensor& data, int64_t planes, int64_t width, std::span<const int64_t> picks,
                   const Tensor& output);

/// Between dense tensors of one size.
void copy_dense(const Tensor& from, const Tensor& to);
void fill(const Tensor& tensor, const Tensor& element);

}  // namespace qfuse::ops
