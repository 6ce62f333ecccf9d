#pragma once

#include <span>
#include <vector>

#include "quantize/selection.hpp"

namespace qfuse {

/// A Q/DQ pair on an activation.
struct Rounding {
  const Value* value = nullptr;
  /// The value whose range it uses: itself, one that it only picks elements of, or the concat that it goes into. Null
  /// where each run finds the range.
  const Value* range = nullptr;
  /// Those that read it rounded. The others, and the graph's outputs, get it in float.
  std::vector<const Node*> readers{};
};

/// Whether it compares, or makes indices, which turns a small error into a large one.
bool makes_decisions(const Node& node);

/// Rounds only what an INT8 node reads, and the shortcut that a residual add carries past such nodes. So nothing is
/// rounded between a layer and its activation, or on the way to an output. Where the recipe fixes no range, only
/// multiplications read rounded values.
std::vector<Rounding> place_roundings(const Graph& graph, const Selection& selection, const Recipe& recipe);

}  // namespace qfuse
