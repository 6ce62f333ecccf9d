#pragma once

#include "quantize/channel_scales.hpp"
#include "quantize/editing.hpp"

namespace qfuse {

/// A float graph with the same function as the prepared one, and with the channel scales applied. Its values keep their
/// ids.
class DividedGraph {
 public:
  DividedGraph(const Graph& prepared, std::span<const Multiplication> layers, const ChannelScales& scales);

  const Graph& graph() const { return graph_; }
  Graph& graph() { return graph_; }
  /// The id of what a prepared value's readers read here.
  int64_t id_of(const Value* value) const;

 private:
  void divide(const Value* value);
  void rescale_gate(const Node& product);
  void rescale_factors(const Node& product);
  void rescale_layer(const Multiplication& layer);

  const ChannelScales& scales_;
  Graph graph_;
  std::map<const Value*, int64_t> behind_factor_;
};

}  // namespace qfuse
