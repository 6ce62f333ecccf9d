#pragma once

#include <span>
#include <vector>

#include "quantize/layers.hpp"

namespace qfuse {

/// An activation that gets a Q/DQ pair.
struct Rounding {
  const Value* value = nullptr;
  /// The value whose range it uses: itself, or the rounded value that it only picks elements of.
  const Value* range = nullptr;
  /// Those that read it rounded. The others, and the graph's outputs, get it in float.
  std::vector<const Node*> readers{};
};

/// Rounds only what an INT8 layer reads, and the shortcut that a residual add carries past such layers. So nothing is
/// rounded between a layer and its activation, or on the way to an output.
std::vector<Rounding> place_roundings(const Graph& graph, std::span<const Multiplication> layers);

}  // namespace qfuse
