#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/matmul.hpp"
#include "passes/meanings.hpp"

namespace qfuse {

/// A node that multiplies, or anything else that goes back to float as one.
struct Multiplication {
  enum class Kind : uint8_t {
    /// With constant weights.
    layer,
    /// Of two activations.
    product,
    recurrent,
    /// A matrix layer whose data gets a scale for each token.
    token_layer,
    /// Both products, with a scale for each query, key and value. `node` is the second.
    attention,
    /// A Gather of rows of a constant.
    table,
  };

  const Node* node = nullptr;
  Kind kind = Kind::layer;
  /// Only for a layer that could run in INT8.
  LinearMap map{};
  /// Empty for one that runs in INT8.
  std::string why_float{};
  /// Attention's first product.
  const Node* scores = nullptr;
  /// For a recurrent layer of which only the steps run in INT8.
  bool keeps_data_float = false;

  bool is_int8() const { return why_float.empty(); }
  bool is_int8_of(Kind wanted) const { return is_int8() && kind == wanted; }
  bool is_int8_layer() const { return is_int8_of(Kind::layer); }
  /// Whether what it reads has a range, in INT8.
  bool reads_ranges() const { return kind == Kind::layer || kind == Kind::product || kind == Kind::recurrent; }
  /// Whether `map` describes it, and channel scales may go into its weights.
  bool has_plain_weights() const { return kind == Kind::layer && !map.bias.empty(); }
  /// A MatMul has no place for one.
  bool has_bias() const { return !node->op.is<ops::MatMul>(); }
  bool is_depthwise() const {
    return map.groups > 1 && map.groups == std::ssize(map.bias) && node->input(1)->type.shape[1] == 1;
  }
  const Tensor& weights() const { return node->input(1)->constant; }
  /// Calls `visit(index, output channel, input channel, taps)` for each window of weights.
  void for_each_window(const auto& visit) const {
    const Shape& shape = weights().shape();
    const int64_t taps = element_count(std::span(shape).subspan(2));
    const int64_t outputs_per_group = shape[map.output_axis] / map.groups;
    for (int64_t row = 0; row < shape[0]; ++row) {
      const int64_t first_input = row / outputs_per_group * shape[1];
      for (int64_t column = 0; column < shape[1]; ++column)
        map.output_axis == 0 ? visit((row * shape[1] + column) * taps, row, first_input + column, taps)
                             : visit(row * shape[1] + column, column, row, taps);
    }
  }
  Value* data() const { return node->input(0); }
  /// The inputs that it reads rounded, if it runs in INT8.
  std::span<Value* const> activations() const {
    return std::span(node->inputs).first(kind == Kind::product ? 2 : keeps_data_float ? 0 : 1);
  }
};

bool all_finite(std::span<const float> values);

bool multiplies(const Node& node);

/// In the graph's order.
std::vector<Multiplication> find_multiplications(const Graph& graph);

}  // namespace qfuse
