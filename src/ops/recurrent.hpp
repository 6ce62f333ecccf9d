#pragma once

#include <array>

#include "graph/op.hpp"

namespace qfuse::ops {

/// What RNN, GRU and LSTM share. A node always has all of its outputs, whether or not they are read: the hidden state
/// at each step [steps, directions, batch, hidden], then the last one [directions, batch, hidden], then an LSTM's last
/// cell. With `layout` 1 the batch is the first axis of the data, of the initial states and of the outputs.
struct Recurrent {
  /// The first three are required.
  enum Input : uint8_t {
    data,                // [steps, batch, features]
    weights,             // [directions, gates * hidden, features]
    recurrence_weights,  // [directions, gates * hidden, hidden]
    biases,              // [directions, 2 * gates * hidden]: those of the weights, then those of the recurrence.
    sequence_lengths,    // int32[batch]. Past its length, a sequence's outputs are zero.
    initial_hidden,      // [directions, batch, hidden]
    initial_cell,        // The same, for an LSTM.
    peepholes,           // [directions, 3 * hidden], for an LSTM's input, output and forget gates.
  };

  std::optional<std::vector<float>> activation_alpha{};
  std::optional<std::vector<float>> activation_beta{};
  std::optional<std::vector<std::string>> activations{};
  std::optional<float> clip{};
  /// Or "reverse", or "bidirectional".
  std::string direction = "forward";
  std::optional<int64_t> hidden_size{};
  int64_t layout = 0;

  void fields(auto&& visit) {
    visit("activation_alpha", activation_alpha);
    visit("activation_beta", activation_beta);
    visit("activations", activations);
    visit("clip", clip);
    visit("direction", direction);
    visit("hidden_size", hidden_size);
    visit("layout", layout);
  }
  int64_t directions() const { return direction == "bidirectional" ? 2 : 1; }
  bool runs_backward(int64_t index) const { return index == 1 || direction == "reverse"; }
  /// Whether each direction has these activations, which `usual` stands in for where the attribute is absent.
  bool uses(std::span<const std::string_view> wanted, std::span<const std::string_view> usual) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
};

struct RNN : Recurrent {
  static constexpr std::string_view name = "RNN";
  static constexpr int64_t gates = 1;
  static constexpr std::array<std::string_view, 1> usual_activations{"Tanh"};

  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Gates: update, reset, hidden.
struct GRU : Recurrent {
  static constexpr std::string_view name = "GRU";
  static constexpr int64_t gates = 3;
  static constexpr std::array<std::string_view, 2> usual_activations{"Sigmoid", "Tanh"};
  int64_t linear_before_reset = 0;

  void fields(auto&& visit) {
    Recurrent::fields(visit);
    visit("linear_before_reset", linear_before_reset);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Gates: input, output, forget, cell.
struct LSTM : Recurrent {
  static constexpr std::string_view name = "LSTM";
  static constexpr int64_t gates = 4;
  static constexpr std::array<std::string_view, 3> usual_activations{"Sigmoid", "Tanh", "Tanh"};
  int64_t input_forget = 0;

  void fields(auto&& visit) {
    Recurrent::fields(visit);
    visit("input_forget", input_forget);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
