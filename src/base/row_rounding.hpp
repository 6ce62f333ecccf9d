#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace qfuse {

/// Rounds each row, such as a token's features, to bytes under a scale of its own.
struct RowRounding {
  int32_t zero_point = 128;
  /// The levels that a row may take up on either side of the zero point.
  float above = 127;
  float below = 127;
  /// The scale of a row of zeros.
  float least = 1e-30F;

  bool operator==(const RowRounding&) const = default;
  float scale_of(float lowest, float highest) const { return std::max({highest / above, -lowest / below, least}); }
};

/// A row that is rounded so lies as its bytes, and then notes on them. Both parts are whole cache lines.
constexpr int64_t scaled_row_bytes(int64_t length) {
  return round_up(length, cache_line) + round_up(round_up(length, cache_line) / 8 + 4, cache_line);
}

}  // namespace qfuse
