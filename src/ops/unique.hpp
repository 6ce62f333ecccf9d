#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Outputs: the distinct slices along `axis`, or else elements; where each first occurs; which of them each of the
/// input's is; and how often each occurs. NaN equals NaN, and is the largest.
struct Unique {
  static constexpr std::string_view name = "Unique";
  std::optional<int64_t> axis{};
  /// Else they keep the order in which they first occur.
  int64_t sorted = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("sorted", sorted);
  }
  std::vector<Type> infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

}  // namespace qfuse::ops
