#pragma once

#include <set>

#include "runtime/program.hpp"

namespace qfuse {

/// Tensors by the ids of their values.
using Values = std::map<int64_t, Tensor>;

/// Nodes that follow one another in a graph, by the ids of the values that they start from and hand on.
struct Stretch {
  /// All that earlier stretches made and this or a later one reads.
  std::vector<int64_t> inputs;
  std::set<int64_t> made{};
  std::vector<int64_t> outputs{};
};

/// Cuts a graph in front of these nodes, wherever nothing but tensors of known rank cross the cut.
std::vector<Stretch> cut_before(const Graph& graph, const std::set<const Node*>& nodes);

/// One stretch of a graph, or of a copy of it with more nodes, ready to run.
class StretchProgram {
 public:
  /// `exposed` are values of `graph`. It refers to `stretch`.
  StretchProgram(const Graph& graph, const Stretch& stretch, std::vector<Exposed> exposed, int threads);

  /// Adds what it hands on to `values`.
  void run(Values& values, const RunHooks& hooks) const;

 private:
  const Stretch& stretch_;
  std::unique_ptr<Program> program_;
};

}  // namespace qfuse
