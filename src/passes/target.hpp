#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse {

/// What the kernels can do, as far as passes need to know.
struct Target {
  /// Convolutions and pools have one to three spatial axes.
  static constexpr int64_t max_image_rank = 5;
  /// 255 * 128 * depth must fit in 32 bits.
  static constexpr int64_t max_int8_depth = 1 << 16;
  /// oneDNN takes at most 32 post-operations.
  static constexpr size_t max_stages = 16;
};

}  // namespace qfuse
