#pragma once

#include <vector>

#include "base/arithmetic.hpp"
#include "base/cpu.hpp"
#include "base/recurrence.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Some hidden units of one sequence, in one step. All but `input` are padded to whole, aligned vectors.
struct Units {
  int64_t count = 0;
  /// A row for each of the cell's gates: what the step's data and the biases give.
  Rows<const float> input{};
  /// A row for each of the phase's gates: what the state gives.
  Rows<const float> product{};
  const float* reset_bias = nullptr;
  /// The hidden state before the step.
  const float* hidden = nullptr;
  /// An LSTM's cell, or a GRU's update gate between its two phases.
  float* memory = nullptr;
  float* result = nullptr;
};

/// A product with the weights of some gates, and the function of it. The first phase of a step multiplies the hidden
/// state, a second one multiplies the first's result, and the last one's result is the next hidden state.
struct Phase {
  Range gates;
  void (*apply)(const Units&) = nullptr;
};

struct GateKernel {
  std::vector<Phase> phases;
  /// Rounds `values * factor` to words, in whole vectors.
  void (*to_words)(const float* values, int64_t count, float factor, int16_t* words) = nullptr;
  /// Turns whole vectors of 32-bit sums into floats in their place, times `scale` and each one's own.
  void (*rescale)(int32_t* sums, int64_t count, float scale, const float* scales) = nullptr;
};

GateKernel gate_kernel(Recurrence::Cell cell, Isa isa);

}  // namespace qfuse::kernels
