#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/matmul.hpp"
#include "passes/meanings.hpp"

namespace qfuse {

/// A node that multiplies.
struct Multiplication {
  enum class Kind : uint8_t {
    /// With constant weights.
    layer,
    /// Of two activations.
    product,
    recurrent,
  };

  const Node* node = nullptr;
  Kind kind = Kind::layer;
  /// Only for a layer that could run in INT8.
  LinearMap map{};
  /// Empty for one that runs in INT8.
  std::string why_float{};

  bool is_int8() const { return why_float.empty(); }
  bool is_int8_layer() const { return is_int8() && kind == Kind::layer; }
  /// A MatMul has no place for one.
  bool has_bias() const { return !node->op.is<ops::MatMul>(); }
  bool is_depthwise() const {
    return map.groups > 1 && map.groups == std::ssize(map.bias) && node->input(1)->type.shape[1] == 1;
  }
  Value* data() const { return node->input(0); }
  /// The inputs that it reads rounded, if it runs in INT8.
  std::span<Value* const> activations() const { return std::span(node->inputs).first(kind == Kind::product ? 2 : 1); }
};

bool all_finite(std::span<const float> values);

bool multiplies(const Node& node);

/// In the graph's order.
std::vector<Multiplication> find_multiplications(const Graph& graph);

}  // namespace qfuse
