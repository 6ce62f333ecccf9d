#pragma once

#include "graph/graph.hpp"

namespace qfuse {

/// Nodes whose sizes all follow from the shapes of their inputs, and from the elements of a few small ones.
struct RegionGraph {
  Graph graph;
  /// The positions of the inputs whose elements decide sizes, ranks or branches.
  std::vector<size_t> deciding;
};

/// One region, or one node whose outputs' sizes only its work reveals.
struct GraphPart {
  std::optional<RegionGraph> region;
  const Node* node = nullptr;
  /// The values of the whole graph that it reads and writes.
  std::vector<const Value*> inputs{};
  std::vector<const Value*> outputs{};
};

/// Splits a graph wherever sizes or branches depend on the data, into as few regions as that allows, in the order in
/// which the parts run. If a single region will do, its inputs and outputs are the graph's.
std::vector<GraphPart> split_into_regions(const Graph& graph);

/// Whether the graph has ranks or branches left that its inputs have yet to decide.
bool needs_specializing(const Graph& graph);

struct Specialized {
  Graph graph;
  /// Inputs that lead to the same choices can share the graph.
  std::string choices;
};

/// A region with the ranks, axes and branches that these inputs lead to. Its other sizes stay open.
Specialized specialize(const Graph& region, std::span<const Fact> inputs);

}  // namespace qfuse
