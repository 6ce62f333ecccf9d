#pragma once

#include "base/recurrence.hpp"
#include "graph/op.hpp"

namespace qfuse::ops {

/// What is left of an RNN, a GRU or an LSTM once a layer has multiplied the data of all steps, and added the biases.
/// Inputs and outputs are the original's, with that layer's result [.., .., directions * gates * hidden] as the data,
/// and neither weights nor biases. It is INT8 if the recurrence weights are int8.
struct RecurrentSteps {
  static constexpr std::string_view name = "Recurrent";
  Op original;
  bool batch_first = false;
  Recurrence recurrence{};

  std::vector<Type> infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
};

}  // namespace qfuse::ops
