#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

// The nodes that make up attention, whichever way it is spelled. The pass and the quantizer both go by this.
namespace qfuse {

/// MatMul(Softmax(MatMul(queries, transposed keys) ...) ..., values)
struct AttentionPath {
  const Node* scores = nullptr;
  const Node* softmax = nullptr;
  /// From the first product's result to the softmax's input: each is a reshape of the one before, or arithmetic on it.
  std::vector<const Value*> before{};
  /// The same, from the softmax's result to the second product's input.
  std::vector<const Value*> after{};
};

/// For the second product.
std::optional<AttentionPath> attention_path(const Node& mixing);

/// The first product, or null.
const Node* attention_scores(const Node& mixing);

}  // namespace qfuse
