#pragma once

#include "runtime/planner.hpp"

namespace qfuse::lowerings {

/// Where each run finds what some bytes stand for.
struct PlacedMeaning {
  Placed scale;
  Placed zero_point;

  /// For a node's input `first` and the one after it.
  PlacedMeaning(Planner& planner, const Node& node, size_t first)
      : scale(planner.placed(node.input(first))), zero_point(planner.placed(node.input(first + 1))) {}

  Quantization in(const Frame& frame) const { return {*frame.at<float>(scale), *frame.at<uint8_t>(zero_point)}; }
};

}  // namespace qfuse::lowerings
