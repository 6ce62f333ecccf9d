#pragma once

#include <set>

#include "quantize/layers.hpp"
#include "quantize/recipe.hpp"

namespace qfuse {

/// Which nodes of a prepared graph run in INT8.
struct Selection {
  std::vector<Multiplication> layers;
  /// Nodes that don't multiply, and get rounded inputs whether or not an INT8 layer follows.
  std::set<const Node*> others{};
  /// Those of them that look up rows of a constant table, in the graph's order.
  std::vector<const Node*> tables{};
  /// Nodes that get no rounded input.
  std::set<const Node*> kept_float{};
};

/// Operators are known by their names in `original`. Refuses an exclusion that matches nothing.
Selection select_by_recipe(const Graph& original, const Graph& prepared, const Recipe& recipe);

Selection select_by_name(const Graph& prepared, const std::set<std::string>& names);

/// Whether it looks up rows of a constant table.
bool is_embedding(const Node& node);

/// For a product of two activations that weighs with the scores of a softmax, that softmax. Else null.
const Node* softmax_before(const Node& node);

/// Whether it has attention.
bool is_transformer(const Graph& graph);

}  // namespace qfuse
