#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

// The first input is the data and the second the indices. A negative index counts from the end.

struct GatherElements {
  static constexpr std::string_view name = "GatherElements";
  int64_t axis = 0;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct GatherND {
  static constexpr std::string_view name = "GatherND";
  int64_t batch_dims = 0;

  void fields(auto&& visit) { visit("batch_dims", batch_dims); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The third input holds the updates. They apply in order.
struct ScatterElements {
  static constexpr std::string_view name = "ScatterElements";
  int64_t axis = 0;
  /// Or "add", "mul", "max" or "min": how an update combines with what is there.
  std::string reduction = "none";

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("reduction", reduction);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The same, for whole slices.
struct ScatterND {
  static constexpr std::string_view name = "ScatterND";
  /// Or "add", "mul", "max" or "min": how an update combines with what is there.
  std::string reduction = "none";

  void fields(auto&& visit) { visit("reduction", reduction); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
