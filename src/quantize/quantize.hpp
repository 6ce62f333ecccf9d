#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "graph/graph.hpp"
#include "quantize/recipe.hpp"
#include "quantize/report.hpp"

namespace qfuse {

/// One tensor for each of the graph's inputs, in their order. The tensors own their elements.
using Sample = std::vector<Tensor>;

/// Samples that are read once, front to back.
struct SampleStream {
  std::function<std::optional<Sample>()> next;
  std::optional<int64_t> count{};
};

struct QuantizeOptions : Recipe {
  /// Scales the error that the guard accepts. Infinity accepts everything.
  double tolerance = 1;

  /// Samples to check on. Without them, some of the calibration samples are held back.
  std::optional<SampleStream> validate{};
  int threads = 0;
  Progress progress{};
  /// Scores the float graph and each INT8 one, higher being better. It then decides in place of the guard's limits: the
  /// score may fall by 1% times the tolerance.
  std::function<double(const Graph&)> metric{};
  /// Measures each layer's error even at an infinite tolerance, where no choice depends on it.
  bool measures_layers = false;
};

struct Quantized {
  /// Only ONNX's own operators, with Q/DQ pairs.
  Graph graph;
  Report report;
  /// One of the samples that it was checked on, for timing it. Empty if there were none.
  Sample sample;
};

/// Refuses to return a model that is past the guard's limits, or that has nothing in INT8. Both streams should come
/// from `unbatched`.
Quantized quantize_graph(const Graph& graph, SampleStream samples, QuantizeOptions options);

/// Runs the named nodes in INT8 on ranges that another tool calibrated, with no samples and no check. A layer whose
/// data has no range finds it in each run.
Graph apply_ranges(const Graph& graph, const std::set<std::string>& int8_nodes, const NamedRanges& ranges);

}  // namespace qfuse
