#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

/// A function from quantized bytes to quantized bytes: either a table, or bounds.
struct ByteMap {
  /// 256 entries.
  std::vector<uint8_t> table{};
  /// One pair for each channel, or one for all. No `low` is above its `high`.
  std::vector<uint8_t> low{};
  std::vector<uint8_t> high{};
  /// What the results stand for.
  Quantization output{};

  bool empty() const { return table.empty() && low.empty(); }
  bool is_per_channel() const { return low.size() > 1; }
};

}  // namespace qfuse
