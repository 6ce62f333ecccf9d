#pragma once

#include <array>
#include <functional>
#include <typeinfo>
#include <vector>

#include "graph/graph.hpp"

namespace qfuse {

/// Names a value in a pattern. One that is used twice must be the same value both times.
struct Var {
  int slot;
};

using Bindings = std::array<Value*, 8>;

/// A tree of operators that reads like the formula it finds: `op<Mul>(x, op<Sigmoid>(x)).commutative()`.
class Pattern {
 public:
  using Test = bool (*)(const Node&);
  struct Found {
    Bindings values{};
    /// An inner value that would vanish, although something outside the pattern needs it.
    const Value* needed_elsewhere = nullptr;
  };

  /// Any value.
  Pattern(Var var) : slot_(var.slot) {}  // NOLINT(google-explicit-constructor): patterns read as formulas.
  /// The output of a node that passes `test`. Its inputs past those that are listed may be anything.
  Pattern(Test test, std::vector<Pattern> inputs) : tests_{test}, inputs_(std::move(inputs)) {}

  Pattern as(Var var) &&;
  Pattern where(Test test) &&;
  /// The node may have other readers. It then stays in the graph for them.
  Pattern shared() &&;
  /// The first two inputs may be swapped.
  Pattern commutative() &&;

  /// Calls `accept` for each way in which the pattern ends at `root`, until it returns true.
  bool find(const Graph& graph, Node& root, const std::function<bool(const Found&)>& accept) const;

 private:
  using Next = std::function<bool(const Found&)>;
  bool match(const Graph& graph, Value* value, bool is_root, Found found, const Next& next) const;
  bool match_inputs(const Graph& graph, const Node& node, size_t index, bool swapped, const Found& found,
                    const Next& next) const;

  int slot_ = -1;
  std::vector<Test> tests_;
  std::vector<Pattern> inputs_;
  bool shared_ = false;
  bool commutative_ = false;
};

/// A node that passes `test`.
template <class... Inputs>
Pattern node(Pattern::Test test, Inputs... inputs) {
  return {test, {Pattern(std::move(inputs))...}};
}

/// A node of the operator T.
template <Operator T, class... Inputs>
Pattern op(Inputs... inputs) {
  return node([](const Node& candidate) { return candidate.op.is<T>(); }, std::move(inputs)...);
}

}  // namespace qfuse
