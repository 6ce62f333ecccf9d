#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace qfuse::onnx {

inline constexpr int64_t newest_opset = 29;

/// Refuses an opset that we cannot read.
int64_t checked_opset(int64_t opset);

/// A node as its file spells it, on its way into `graph`.
struct NodeDraft {
  Graph& graph;
  std::string name;
  std::string op_type;
  std::vector<Value*> inputs{};
  /// Empty where an optional output was left out.
  std::vector<std::string_view> outputs{};
  std::vector<Attribute> attributes{};

  /// Removes an attribute, and returns it if it was there.
  template <class T>
  std::optional<T> take(std::string_view attribute) {
    const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
    if (found == attributes.end()) return std::nullopt;
    require(std::holds_alternative<T>(found->value), "the attribute {} has the wrong type", attribute);
    T value = std::get<T>(std::move(found->value));
    attributes.erase(found);
    return value;
  }
};

/// An operator with an adapter or an expansion is supported even if the IR lacks it.
bool has_adapter(std::string_view op_type);

/// Respells a node of another opset as the IR has it. That may add constants, and nodes that come before it.
void adapt(NodeDraft& node, int64_t opset);

}  // namespace qfuse::onnx
