#pragma once

#include "graph/graph.hpp"

namespace qfuse {

/// The node of a copy that stands for one of the original's.
inline Node& twin_of(const Graph& copy, const Node* node) { return *copy.value(node->output()->id)->producer; }

/// Adds a node, and names it and its first output.
Node& add_named(Graph& graph, Op op, std::vector<Value*> inputs, const std::string& name, const Node* before);

/// The node that comes right after the value is made, if any.
const Node* node_after(const Graph& graph, const Value* value);

/// Makes all readers of a value take its product or its sum with a constant, and returns that.
Value* insert_arithmetic(Graph& graph, Op op, Value* value, const Tensor& constant, const std::string& name);

/// Makes a node compute its result in another way.
void turn_into(Graph& graph, Node& node, Op op, const std::vector<Value*>& inputs, const std::string& name);

/// Makes one of a node's inputs a DequantizeLinear of constants, with zero points of zero.
void store_dequantized(Graph& graph, Node& node, size_t index, const Tensor& levels, const Tensor& scales, int64_t axis,
                       const std::string& name);

}  // namespace qfuse
