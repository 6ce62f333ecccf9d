#include "quantize/editing.hpp"

#include "ops/elementwise.hpp"
#include "ops/quantization.hpp"

namespace qfuse {

Node& add_named(Graph& graph, Op op, std::vector<Value*> inputs, const std::string& name, const Node* before) {
  Node& node = graph.add_node(std::move(op), std::move(inputs), name, before);
  node.origins = {name};
  node.output()->name = name;
  return node;
}

const Node* node_after(const Graph& graph, const Value* value) {
  const auto next =
      value->producer ? std::next(std::list<Node>::const_iterator(value->producer->position)) : graph.nodes().begin();
  return next == graph.nodes().end() ? nullptr : &*next;
}

Value* insert_factors(Graph& graph, Value* value, const Tensor& factors, const std::string& name) {
  Node& product = add_named(graph, ops::Mul{}, {value, graph.add_constant(factors, name + "_factors")}, name,
                            node_after(graph, value));
  graph.replace(value, product.output());
  graph.set_input(product, 0, value);
  return product.output();
}

void store_dequantized(Graph& graph, Node& node, size_t index, const Tensor& levels, const Tensor& scales, int64_t axis,
                       const std::string& name) {
  const std::vector stored{graph.add_constant(levels, name + "_quantized"), graph.add_constant(scales, name + "_scale"),
                           graph.add_constant(Tensor::zeros(levels.dtype(), scales.shape()), name + "_zero_point")};
  graph.set_input(node, index,
                  add_named(graph, ops::DequantizeLinear{.axis = axis}, stored, name + "_dequantized", &node).output());
}

}  // namespace qfuse
