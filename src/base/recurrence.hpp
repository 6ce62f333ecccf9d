#pragma once

#include <cstdint>
#include <vector>

namespace qfuse {

/// How a recurrent layer gets from one hidden state to the next, apart from its weights. Gates are in ONNX's order.
struct Recurrence {
  enum class Cell : uint8_t { tanh, relu, gru, gru_linear_before_reset, lstm };

  Cell cell = Cell::lstm;
  /// For each direction.
  std::vector<bool> runs_backward{};
  /// [gate][unit], for int8 weights.
  std::vector<float> scales{};
  /// [direction][unit], for a GRU that resets its product: the bias that is reset with it.
  std::vector<float> reset_bias{};
};

}  // namespace qfuse
