#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Each head keeps a matrix, which every token adds its key times its value to, and then multiplies its query by.
/// Inputs: queries, keys and values [batch, tokens, heads × width], then optionally the matrices to start from, the
/// logarithm of their decay, and the rate at which a value replaces the one that its key recalls.
/// Outputs: the results, the last matrices, and with `keeps_states` those after each token.
struct LinearAttention {
  static constexpr std::string_view name = "LinearAttention";
  int64_t q_num_heads = 0;
  int64_t kv_num_heads = 0;
  /// If not 0, several heads of values share one of queries and keys.
  int64_t v_num_heads = 0;
  /// 0 stands for 1 / sqrt(width).
  float scale = 0;
  std::string update_rule = "gated_delta";
  /// A hint, which changes no result.
  int64_t chunk_size = 64;
  /// No attribute: the node has a third output.
  bool keeps_states = false;

  void fields(auto&& visit) {
    visit("q_num_heads", q_num_heads);
    visit("kv_num_heads", kv_num_heads);
    visit("v_num_heads", v_num_heads);
    visit("scale", scale);
    visit("update_rule", update_rule);
    visit("chunk_size", chunk_size);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
