#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Where along an axis the extreme lies: its first place, unless `select_last_index`.
struct ArgExtreme {
  int64_t axis = 0;
  int64_t keepdims = 1;
  int64_t select_last_index = 0;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("keepdims", keepdims);
    visit("select_last_index", select_last_index);
  }
  Type infer(const Operands& in) const;
};

struct ArgMax : ArgExtreme {
  static constexpr std::string_view name = "ArgMax";
  void evaluate(Tensors in, Tensors out) const;
};

struct ArgMin : ArgExtreme {
  static constexpr std::string_view name = "ArgMin";
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and k. Outputs: values and indices, which are always sorted. Equal values keep their order, and NaN is
/// the largest.
struct TopK {
  static constexpr std::string_view name = "TopK";
  int64_t axis = -1;
  int64_t largest = 1;
  int64_t sorted = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("largest", largest);
    visit("sorted", sorted);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
