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

/// Runs a graph whose inner sizes depend on the data, and whose outputs' sizes don't. No file has it.
struct Dynamic {
  static constexpr std::string_view name = "Dynamic";
  Subgraph body{};

  void fields(auto&& visit) { visit("body", body); }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
