#pragma once

#include <unordered_map>

#include "formats/onnx/adapters.hpp"

namespace qfuse::onnx {

/// Follows the sequences whose items are known as a file is read, so that their readers can take those directly.
class KnownSequences {
 public:
  /// The output of a node that needs no sequence after all, or null.
  Value* shortcut(NodeDraft& node) const;
  /// Notes the items of what a node has made, if that is a sequence and they are known.
  void note(Graph& graph, const Value* made);

 private:
  using Items = std::vector<Value*>;
  const Items* items_of(const Value* sequence) const;

  std::unordered_map<const Value*, Items> items_;
};

}  // namespace qfuse::onnx
