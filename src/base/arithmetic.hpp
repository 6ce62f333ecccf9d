#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace qfuse {

/// Rounds toward minus infinity, as shape formulas do.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size overflows: {} + {}", a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "a size overflows: {} * {}", a, b);
  return product;
}

/// The half-open range [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool contains(int64_t index) const { return index >= begin && index < end; }
};

/// Part `index` of [0, size) cut into `parts` near-equal parts, at multiples of `grain`.
constexpr Range split_evenly(int64_t size, int64_t parts, int64_t index, int64_t grain = 1) {
  const int64_t grains = ceil_div(size, grain);
  const int64_t end = grains * (index + 1) / parts * grain;
  return {grains * index / parts * grain, end < size ? end : size};
}

}  // namespace qfuse
