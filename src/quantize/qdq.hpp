#pragma once

#include "quantize/divided_graph.hpp"
#include "quantize/token_writer.hpp"

namespace qfuse {

/// Makes INT8 graphs of one float graph, and rounds each layer's weights only once for all of them, where it can.
class QdqWriter {
 public:
  /// It refers to all of its arguments.
  QdqWriter(const Graph& prepared, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
            const ChannelScales& scales, const Calibration& calibration, const Recipe& recipe);

  const Graph& float_graph() const { return divided_.graph(); }
  /// A copy of that with Q/DQ pairs on the rounded values, and dequantized int8 weights in the INT8 nodes. Its values
  /// keep their ids.
  Graph write(const Selection& selection, std::span<const Rounding> roundings);

  /// From now on, the layer uses all the levels that other engines' sums allow, if it is small. That halves its
  /// weights' errors, and costs some time on CPUs without VNNI. Returns whether that is a change.
  bool spend_headroom(const Multiplication& layer);
  /// Whether calibration prepared for it.
  bool can_write(const Rounding& rounding) const {
    return rounding.range == nullptr || scales_.range_of(rounding.range);
  }

 private:
  struct Remembered {
    /// Those that the weights were rounded for, or, before that, that the input's errors were measured for.
    LayerScales scales;
    RoundedWeights weights{};
  };

  /// What is added to a value before it is rounded.
  float offset_for(const Rounding& rounding) const;
  void round_activation(Graph& graph, const Rounding& rounding) const;
  void round_layer(Graph& graph, const Multiplication& layer);

  DividedGraph divided_;
  TokenWriter tokens_;
  const ChannelScales& scales_;
  const Calibration& calibration_;
  const Recipe& recipe_;
  std::set<const Node*> without_headroom_;
  std::map<const Node*, Remembered> remembered_;
  /// Those of tables and recurrent layers, by the float weights' reader and their place among its inputs.
  std::map<std::pair<int64_t, size_t>, RoundedWeights> plain_weights_;
};

}  // namespace qfuse
