#include "graph/pattern.hpp"

#include <algorithm>

namespace qfuse {

Pattern Pattern::as(Var var) && {
  slot_ = var.slot;
  return std::move(*this);
}

Pattern Pattern::where(Test test) && {
  tests_.push_back(test);
  return std::move(*this);
}

Pattern Pattern::shared() && {
  shared_ = true;
  return std::move(*this);
}

Pattern Pattern::commutative() && {
  commutative_ = true;
  return std::move(*this);
}

bool Pattern::find(const Graph& graph, Node& root, const std::function<bool(const Found&)>& accept) const {
  return root.outputs.size() == 1 && match(graph, root.output(), true, {}, accept);
}

bool Pattern::match(const Graph& graph, Value* value, bool is_root, Found found, const Next& next) const {
  if (value == nullptr) return false;
  if (slot_ >= 0) {
    if (found.values[slot_] != nullptr && found.values[slot_] != value) return false;
    found.values[slot_] = value;
  }
  if (tests_.empty()) return next(found);

  const Node* node = value->producer;
  if (node == nullptr || node->outputs.size() != 1 ||
      !std::ranges::all_of(tests_, [&](Test test) { return test(*node); }))
    return false;
  if (!is_root && !shared_ && (value->readers.size() > 1 || graph.is_output(value))) found.needed_elsewhere = value;
  return match_inputs(graph, *node, 0, false, found, next) ||
         (commutative_ && match_inputs(graph, *node, 0, true, found, next));
}

bool Pattern::match_inputs(const Graph& graph, const Node& node, size_t index, bool swapped, const Found& found,
                           const Next& next) const {
  if (index == inputs_.size()) return next(found);
  return inputs_[index].match(
      graph, node.input(swapped && index < 2 ? 1 - index : index), false, found,
      [&](const Found& more) { return match_inputs(graph, node, index + 1, swapped, more, next); });
}

}  // namespace qfuse
