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

Value* insert_arithmetic(Graph& graph, Op op, Value* value, const Tensor& constant, const std::string& name) {
  Value* operand = graph.add_constant(constant, name + (op.is<ops::Mul>() ? "_factors" : "_terms"));
  Node& node = add_named(graph, std::move(op), {value, operand}, name, node_after(graph, value));
  graph.replace(value, node.output());
  graph.set_input(node, 0, value);
  return node.output();
}

void turn_into(Graph& graph, Node& node, Op op, const std::vector<Value*>& inputs, const std::string& name) {
  for (size_t index = 0; index < inputs.size(); ++index) graph.set_input(node, index, inputs[index]);
  for (; node.inputs.size() > inputs.size(); node.inputs.pop_back())
    if (Value* spare = node.inputs.back()) spare->readers.erase(std::ranges::find(spare->readers, &node));
  node.op = std::move(op);
  node.name = name;
  node.origins = {name};
}

void store_dequantized(Graph& graph, Node& node, size_t index, const Tensor& levels, const Tensor& scales, int64_t axis,
                       const std::string& name) {
  const std::vector stored{graph.add_constant(levels, name + "_quantized"), graph.add_constant(scales, name + "_scale"),
                           graph.add_constant(Tensor::zeros(levels.dtype(), scales.shape()), name + "_zero_point")};
  graph.set_input(node, index,
                  add_named(graph, ops::DequantizeLinear{.axis = axis}, stored, name + "_dequantized", &node).output());
}

}  // namespace qfuse
