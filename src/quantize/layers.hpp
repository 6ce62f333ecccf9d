#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/matmul.hpp"
#include "passes/meanings.hpp"

namespace qfuse {

/// A node that multiplies.
struct Multiplication {
  const Node* node = nullptr;
  /// Only for one that could run in INT8.
  LinearMap map{};
  /// Empty for one that runs in INT8.
  std::string why_float{};

  bool is_int8() const { return why_float.empty(); }
  /// A MatMul has no place for one.
  bool has_bias() const { return !node->op.is<ops::MatMul>(); }
  bool is_depthwise() const {
    return map.groups > 1 && map.groups == std::ssize(map.bias) && node->input(1)->type.shape[1] == 1;
  }
  Value* data() const { return node->input(0); }
};

bool all_finite(std::span<const float> values);

/// In the graph's order. `keep_float` are names or shell-style patterns; one that matches no layer is an error.
std::vector<Multiplication> find_multiplications(const Graph& graph, std::span<const std::string> keep_float);

}  // namespace qfuse
