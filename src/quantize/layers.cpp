#include "quantize/layers.hpp"

#include <fnmatch.h>

#include <cmath>

#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "passes/passes.hpp"

namespace qfuse {
namespace {

Multiplication examine(const Node& node) {
  const std::optional<LinearMap> map = as_linear_map(node);
  if (!map || !node.input(1)->constant) return {&node, {}, "it is not a float product with constant weights"};
  const Tensor& weights = node.input(1)->constant;
  if (weights.rank() > Target::max_image_rank) return {&node, {}, "it has more than two spatial axes"};
  if (weights.size() / std::ssize(map->bias) > Target::max_int8_depth)
    return {&node, {}, "its sums could overflow 32 bits"};
  if (!all_finite(weights.elements<float>()) || !all_finite(map->bias))
    return {&node, {}, "its weights are not all finite"};
  return {&node, *map};
}

/// Any of the nodes that were folded into a layer names it.
bool is_named(const Node& node, const std::string& pattern) {
  return std::ranges::any_of(node.origins, [&](const std::string& name) {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

bool all_finite(std::span<const float> values) {
  // Without an early exit, the loop is vectorized.
  return std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) == 0;
}

std::vector<Multiplication> find_multiplications(const Graph& graph, std::span<const std::string> keep_float) {
  std::vector<Multiplication> layers;
  for (const Node& node : graph.nodes())
    if (node.op.is<ops::Conv, ops::Gemm, ops::MatMul>()) layers.push_back(examine(node));
  for (const std::string& pattern : keep_float) {
    bool found = false;
    for (Multiplication& layer : layers)
      if (is_named(*layer.node, pattern)) {
        layer.why_float = "it was asked for";
        found = true;
      }
    require(found, "no convolution or matrix product is named '{}', so it cannot be kept in float", pattern);
  }
  return layers;
}

}  // namespace qfuse
