#pragma once

#include <functional>
#include <vector>

#include "graph/graph.hpp"

namespace qfuse {

/// An int64 label for each of a value's elements, in a shape that broadcasts to the value's. An empty handle for none.
using LabelsOf = std::function<Tensor(const Value*)>;

/// The labels of a node's outputs, if multiplying all elements that share a label by a positive number does the same to
/// the outputs. Else empty. A part of a concat that has no labels gets zeros.
std::vector<Tensor> move_labels(const Node& node, const LabelsOf& labels_of);

}  // namespace qfuse
