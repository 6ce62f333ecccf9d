#pragma once

#include "quantize/layers.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {

/// A layer's time on a typical CPU, in INT8 multiply-adds of a large product. No clock is read, so the same inputs give
/// the same choices on any machine.
struct Cost {
  double multiply_adds = 0;
  double in_int8 = 0;
  double in_float = 0;
};

/// For inputs of a usual size.
Cost usual_cost_of(const Multiplication& layer);

/// Of each of the graph's layers, for the sizes of a sample.
std::vector<Cost> costs_of(const Graph& graph, std::span<const Multiplication> layers, const Sample& sample);

}  // namespace qfuse
