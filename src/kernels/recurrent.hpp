#pragma once

#include "kernels/recurrence_weights.hpp"

namespace qfuse::kernels {

/// A batch of sequences. A position is one step of one of them.
struct Sequences {
  int64_t steps = 0;
  int64_t batch = 0;
  /// Whether positions count through each sequence first, rather than through each step.
  bool batch_first = false;
};

/// What a recurrent layer reads and writes in one run. States are [direction][sequence][unit].
struct RecurrentBuffers {
  /// [position][direction][gate][unit]: what the data and the biases add to each gate.
  const float* inputs = nullptr;
  /// Each of these three may be null, for all the steps and for zeros.
  const int32_t* lengths = nullptr;
  const float* initial_hidden = nullptr;
  const float* initial_cell = nullptr;
  /// [position][direction][unit], with zeros past a sequence's length.
  float* outputs = nullptr;
  float* last_hidden = nullptr;
  /// Null but for an LSTM.
  float* last_cell = nullptr;
  std::byte* scratch = nullptr;
};

struct RecurrentKernel {
  int64_t scratch_bytes = 0;
  std::function<void(const RecurrentBuffers&)> run;
};

/// The kernel refers to the weights.
RecurrentKernel plan_recurrent(const RecurrenceWeights& weights, Sequences sequences, int threads);

}  // namespace qfuse::kernels
