#pragma once

#include <map>
#include <optional>
#include <vector>

#include "quantize/rounding.hpp"

namespace qfuse {

/// Which channels can be divided by a number without changing the model's function, and which must share that number.
///
/// A layer divides its output, and takes a divided input, in its weights. ReLUs, pools, moves and residual adds pass a
/// division on. Behind any other activation it takes a Mul, which joins that activation's step.
class ChannelLinks {
 public:
  /// The channels of this group must stay as they are.
  static constexpr int64_t fixed = 0;

  /// How the division of a value comes about.
  enum class Source : uint8_t {
    weights,
    /// A Mul behind it.
    new_factors,
    /// It is the product of a tensor and a constant for each channel.
    own_factors,
    /// It is a tensor times a smaller one, such as a squeeze-and-excitation gate, which takes the factor.
    gate,
  };

  /// Nothing can be divided.
  ChannelLinks() = default;
  ChannelLinks(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
               const Recipe& recipe);

  int64_t group_count() const { return std::ssize(parents_); }
  /// The group of each element, in a shape that broadcasts to the value's. An empty handle if all are fixed.
  Tensor groups_of(const Value* value) const;
  /// The one axis that its groups run along, if they do.
  std::optional<int64_t> axis_of(const Value* value) const;
  std::optional<Source> source_of(const Value* value) const;

 private:
  Tensor labels_of(const Value* value) const;
  int64_t root_of(int64_t label) const;
  void join(int64_t first, int64_t second);
  void fix(const Value* value);
  /// Gives each channel a new label, if it can.
  bool start(const Value* value, std::optional<int64_t> axis);
  bool add_layer(const Multiplication& layer);
  bool add_sum(const Node& node);
  bool add_factors(const Node& node);
  bool add_gate(const Node& node);

  /// A forest of labels, each tree of which is a group.
  std::vector<int64_t> parents_{fixed};
  std::map<const Value*, Tensor> labels_;
  std::map<const Value*, Source> sources_;
};

/// The input of a `Source::gate` node that is the gate.
size_t gate_index(const Node& node);

}  // namespace qfuse
