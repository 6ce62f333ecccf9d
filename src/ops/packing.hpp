#pragma once

#include <vector>

#include "graph/op.hpp"

// The operators of a graph that runs on its real tokens only. Their *grid* is a bool [batch, length] that marks those
// tokens, and their *places* list the same ones, as Attend takes them. A packed value is [1, places, ...].
namespace qfuse::ops {

/// The sizes that a graph's output lists, which inference finds without running it. Its inputs are that graph's.
struct InferredSizes {
  static constexpr std::string_view name = "Sizes";
  Subgraph graph;

  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
};

/// Makes the grid. Inputs: its sizes, the key biases of the Attends, and then weights of [batch, length, ...]. All
/// broadcast. A token is marked if a bias keeps it, if one of its weights is not zero, or for its position.
struct MarkTokens {
  static constexpr std::string_view name = "Mark";
  int64_t biases = 0;
  /// Negative ones count from the end.
  std::vector<int64_t> positions{};

  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

Tensor places_in(const Tensor& grid);

/// Inputs: what broadcasts to [batch, length, ...] of the rank `rank`, places, grid.
struct PackTokens {
  static constexpr std::string_view name = "Pack";
  int64_t rank = 3;

  Type infer(const Operands& in) const;
};

/// Undoes that, with zeros for the other tokens. Inputs: packed, places, grid.
struct SpreadTokens {
  static constexpr std::string_view name = "Spread";

  Type infer(const Operands& in) const;
};

/// Adds up the tokens of each sequence, one after another, so that padding changes no bit. Inputs: the same, in float.
struct SumTokens {
  static constexpr std::string_view name = "ReduceSum";
  bool keeps_axis = false;

  Type infer(const Operands& in) const;
};

}  // namespace qfuse::ops
