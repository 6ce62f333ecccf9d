#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "graph/declined.hpp"
#include "graph/pattern.hpp"

namespace qfuse {

/// A pattern's place in the graph, and the means to build what replaces it.
class Match {
 public:
  Match(Graph& graph, Node& root, const Bindings& values) : graph_(graph), root_(root), values_(values) {}

  Value* operator[](Var var) const { return values_[var.slot]; }
  Node& root() const { return root_; }
  Node& node(Var var) const { return *values_[var.slot]->producer; }
  const Graph& graph() const { return graph_; }

  /// Adds a node that carries on the name and the origins of `from`.
  Value* emit(const Node& from, Op op, std::vector<Value*> inputs);
  /// The same, carrying on the root.
  Value* emit(Op op, std::vector<Value*> inputs) { return emit(root_, std::move(op), std::move(inputs)); }
  Value* constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }

  /// Leaves the graph alone, and tells the user why. Call it before emitting anything.
  template <class... Args>
  Value* decline(std::format_string<const Args&...> format, const Args&... args) {
    reason_ = formatted(format, args...);
    return nullptr;
  }

 private:
  friend class Rewriter;

  Graph& graph_;
  Node& root_;
  Bindings values_;
  std::vector<Node*> emitted_;
  std::vector<const Node*> carried_on_;
  std::string reason_;
};

/// Rules propose and the driver edits: it rewires readers, removes what died and keeps track of origins.
struct Rule {
  /// The name that switches it off and that a plan shows. Empty for a rule that is always on.
  std::string_view fusion;
  Pattern pattern;
  /// Returns what replaces the pattern's output, or null to leave it.
  Value* (*rewrite)(Match& match);
};

class Rewriter {
 public:
  explicit Rewriter(Graph& graph, std::function<bool(std::string_view fusion)> allows = {})
      : graph_(graph), allows_(std::move(allows)) {}

  /// Applies the rules, earlier ones first, until none of them fits.
  void apply(std::span<const Rule> rules);
  /// Puts `replacement` in the place of `old`, and removes the nodes that only `old` needed.
  void replace(Value* old, Value* replacement, std::span<const Node* const> carried_on = {});

  Graph& graph() const { return graph_; }
  const std::vector<Declined>& declined() const { return declined_; }

 private:
  bool try_rule(const Rule& rule, Node& root, std::vector<Declined>& declined);

  Graph& graph_;
  std::function<bool(std::string_view)> allows_;
  std::vector<Declined> declined_;
};

/// Adds the names that `names` doesn't have yet.
void merge_names(std::vector<std::string>& names, const std::vector<std::string>& more);

}  // namespace qfuse
