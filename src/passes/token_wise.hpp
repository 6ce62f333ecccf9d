#pragma once

#include <optional>

#include "base/arithmetic.hpp"
#include "graph/graph.hpp"

// What the passes know of values whose axes are [batch, tokens, ...].
namespace qfuse::passes {

/// Whether each token of the node's results follows from the same token of its inputs, whatever its position. An
/// Attend counts as that: its keys and values are no such inputs.
bool is_token_wise(const Node& node);

/// Whether the node's inputs broadcast against each other.
bool broadcasts(const Node& node);

/// The axis of an input of a token-wise node that runs along the tokens. Absent for one that all tokens share.
std::optional<int64_t> token_axis(const Node& node, size_t input);

/// Adds a token-wise node again, in front of itself, for inputs with other numbers of tokens.
Node& add_token_twin(Graph& graph, const Node& node, std::vector<Value*> inputs, std::string_view fusion);

/// For a Gather or a Slice of one constant position on axis 1: that position, which may count from the end.
std::optional<int64_t> picked_position(const Node& node);

/// The inputs with which that node picks the only token of `value` instead.
std::vector<Value*> picking_only_token(Graph& graph, const Node& node, Value* value);

/// Adds a Slice of [begin, end) in front of `before`.
Value* add_slice(Graph& graph, Value* value, int64_t axis, Range range, const Node& before);

}  // namespace qfuse::passes
