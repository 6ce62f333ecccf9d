#pragma once

#include "quantize/guard.hpp"
#include "quantize/qdq.hpp"

namespace qfuse {

/// An INT8 graph that passed, and how it came about.
struct Settled {
  Graph graph;
  Selection selection;
  std::vector<Rounding> roundings{};
  std::vector<OutputError> outputs{};
  std::optional<MetricScores> metric{};
  bool is_past_default_limits = false;
  /// For each of the selection's layers, if they were measured.
  std::vector<std::optional<double>> layer_errors{};
};

/// Checks the selection's graph, and sends layers back to float until it passes. Refuses if none is left in INT8.
Settled settle(const Graph& prepared, Selection selection, QdqWriter writer, Guard& guard,
               const QuantizeOptions& options);

}  // namespace qfuse
