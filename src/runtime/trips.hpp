#pragma once

#include <functional>

#include "graph/graph.hpp"

// The trips of a Loop or a Scan through its body.
namespace qfuse {

/// Its outputs own their elements.
using Body = std::function<std::vector<Tensor>(Tensors)>;

std::vector<Tensor> run_loop(const Node& node, Tensors inputs, const Body& body);
std::vector<Tensor> run_scan(const Node& node, Tensors inputs, const Body& body);

/// Refuses more than one element.
bool condition_of(const Tensor& tensor);

/// A sequence never changes and never leaves the program, so it needs no copy.
inline Tensor own_copy(const Tensor& tensor, const Type& type) { return type.is_sequence ? tensor : tensor.clone(); }

}  // namespace qfuse
