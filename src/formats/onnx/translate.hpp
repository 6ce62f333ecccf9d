#pragma once

#include <unordered_map>

#include "formats/onnx/expansion.hpp"

namespace qfuse::onnx {

/// Turns the nodes of one graph into the IR's.
///
/// Operators compute on float16 and bfloat16 as float32: each such value has a float32 twin, which operators read and
/// write. So nothing is rounded between them, as in other engines on a CPU, and the whole model is fused and quantized
/// like one of float32. Rounding happens where the file has a Cast, and where a value leaves the graph.
class Translator {
 public:
  /// Adds what stands for the node to its graph, and returns its outputs.
  std::vector<Value*> translate(NodeDraft& node, int64_t opset);
  /// Removes the rounding that nothing reads. Call it once the graph has its outputs.
  void finish(Graph& graph) const;

 private:
  Value* twin_of(Value* value, Expansion& g);

  std::unordered_map<const Value*, Value*> twins_;
};

}  // namespace qfuse::onnx
