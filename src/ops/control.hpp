#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Input 0 is the condition. The others are, in the same order, the inputs of both branches.
struct If {
  static constexpr std::string_view name = "If";
  Subgraph then_branch{};
  Subgraph else_branch{};

  void fields(auto&& visit) {
    visit("then_branch", then_branch);
    visit("else_branch", else_branch);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
