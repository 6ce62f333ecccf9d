#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "base/arithmetic.hpp"

namespace qfuse {

/// How a convolution's or a pool's window moves along one spatial axis.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  /// As the model gives it. A pool that rounds its output size up reaches further.
  int64_t pad_end = 0;

  auto operator<=>(const WindowAxis&) const = default;

  constexpr int64_t extent() const { return (kernel - 1) * dilation + 1; }
  /// The input position that a tap reads for an output position; outside [0, input) in the padding.
  constexpr int64_t source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - pad_begin;
  }
  /// The taps of an output position that read within `bounds`.
  constexpr Range taps_within(int64_t position, Range bounds) const {
    const int64_t start = source(position, 0);
    const int64_t first = std::clamp<int64_t>(ceil_div(bounds.begin - start, dilation), 0, kernel);
    return {first, std::clamp(ceil_div(bounds.end - start, dilation), first, kernel)};
  }
  constexpr Range real_taps(int64_t position) const { return taps_within(position, {0, input}); }
  constexpr Range padded_taps(int64_t position) const { return taps_within(position, {-pad_begin, input + pad_end}); }
};

}  // namespace qfuse
