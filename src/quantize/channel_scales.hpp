#pragma once

#include <map>
#include <span>
#include <vector>

#include "quantize/histogram.hpp"
#include "quantize/layers.hpp"

namespace qfuse {

/// An activation whose channels can each have a scale of their own at no cost: the layer that makes it divides each
/// channel by a number, and the layers that read it multiply their weights by the same.
struct ScalableValue {
  const Multiplication* producer = nullptr;
  bool only_depthwise_readers = true;

  /// Empty where the calibration saw too little of each channel.
  std::vector<float> choose_divisors(const Histogram& histogram) const;
};

/// The values that only INT8 layers read, and that come from one through nothing but ReLUs and pools.
std::map<const Value*, ScalableValue> find_scalable_values(const Graph& graph, std::span<const Multiplication> layers);

}  // namespace qfuse
