#include "graph/rewrite.hpp"

#include <algorithm>

namespace qfuse {

void merge_names(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more)
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

Value* Match::emit(const Node& from, Op op, std::vector<Value*> inputs) {
  Node& node = graph_.add_node(std::move(op), std::move(inputs), from.name, &root_);
  node.origins = from.origins;
  node.fusions = from.fusions;
  emitted_.push_back(&node);
  carried_on_.push_back(&from);
  return node.output();
}

void Rewriter::replace(Value* old, Value* replacement, std::span<const Node* const> carried_on) {
  graph_.replace(old, replacement);
  Node* heir = replacement->producer;
  Origins& origins = heir ? heir->origins : replacement->origins;
  std::vector<Value*> orphans{old};
  while (!orphans.empty()) {
    Value* value = orphans.back();
    orphans.pop_back();
    if (value == nullptr || !value->readers.empty() || graph_.is_output(value)) continue;
    merge_names(origins, value->origins);
    Node* node = value->producer;
    if (node == nullptr || !graph_.is_unused(*node)) continue;
    if (std::ranges::find(carried_on, node) == carried_on.end()) {
      merge_names(origins, node->origins);
      if (heir) merge_names(heir->fusions, node->fusions);
    }
    orphans.insert(orphans.end(), node->inputs.begin(), node->inputs.end());
    graph_.remove(*node);
  }
}

bool Rewriter::try_rule(const Rule& rule, Node& root, std::vector<Declined>& declined) {
  if (!rule.fusion.empty() && allows_ && !allows_(rule.fusion)) return false;
  return rule.pattern.find(graph_, root, [&](const Pattern::Found& found) {
    Match match(graph_, root, found.values);
    const Value* needed = found.needed_elsewhere;
    Value* replacement =
        needed == nullptr
            ? rule.rewrite(match)
            : match.decline("'{}' {}", needed->name, graph_.is_output(needed) ? "is an output" : "has another reader");
    if (replacement == nullptr) {
      const Declined entry{std::string(rule.fusion), root.name, match.reason_};
      if (!entry.fusion.empty() && !entry.reason.empty() && std::ranges::count(declined, entry) == 0)
        declined.push_back(entry);
      return false;
    }
    if (!rule.fusion.empty() && !match.emitted_.empty())
      merge_names(match.emitted_.back()->fusions, {std::string(rule.fusion)});
    replace(root.output(), replacement, match.carried_on_);
    return true;
  });
}

void Rewriter::apply(std::span<const Rule> rules) {
  // Only what the last, idle sweep declines is really left undone.
  std::vector<Declined> declined;
  for (bool changed = true; changed;) {
    changed = false;
    declined.clear();
    // A rewrite removes only its root and nodes in front of it.
    for (auto next = graph_.nodes().begin(); next != graph_.nodes().end();) {
      Node& node = *next++;
      changed |= std::ranges::any_of(rules, [&](const Rule& rule) { return try_rule(rule, node, declined); });
    }
  }
  declined_.insert(declined_.end(), declined.begin(), declined.end());
}

}  // namespace qfuse
