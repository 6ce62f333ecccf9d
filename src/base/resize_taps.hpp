#pragma once

#include <cstdint>
#include <vector>

namespace qfuse {

/// The weights with which one output position sums the inputs from `first` on. There are none outside the input.
struct ResizeTaps {
  int64_t first = 0;
  std::vector<float> weights{};
};

}  // namespace qfuse
