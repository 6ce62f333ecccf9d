#include "quantize/rounding.hpp"

#include <map>
#include <ranges>
#include <set>

#include "ops/pool.hpp"

namespace qfuse {
namespace {

class Placement {
 public:
  Placement(const Graph& graph, std::span<const Multiplication> layers) : graph_(graph) {
    for (const Multiplication& layer : layers) {
      is_int8_[layer.node] = layer.is_int8();
      if (layer.is_int8()) rounded_.insert(layer.data());
    }
    for (const Node& node : graph.nodes() | std::views::reverse)
      for (const Value* output : node.outputs)
        if (std::ranges::any_of(output->readers, [&](const Node* reader) { return reads_rounded(reader); }))
          leads_to_int8_.insert(&node);
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs)
        if (input && input->producer) depth_[&node] = std::max(depth_[&node], depth_[input->producer] + 1);
      if (is_residual_add(node)) round_shortcut(node);
    }
  }

  std::vector<Rounding> roundings() const {
    std::vector<Rounding> roundings;
    for (int64_t id = 0; id < graph_.value_count(); ++id) {
      const Value* value = graph_.value(id);
      if (!rounded_.contains(value)) continue;
      Rounding& rounding = roundings.emplace_back(value, range_of(value));
      std::ranges::copy_if(value->readers, std::back_inserter(rounding.readers),
                           [&](const Node* reader) { return reads_rounded(reader); });
    }
    return roundings;
  }

 private:
  bool reads_rounded(const Node* reader) const {
    const auto layer = is_int8_.find(reader);
    return layer != is_int8_.end() ? layer->second : leads_to_int8_.contains(reader);
  }

  /// Whether an INT8 layer makes the value, and could still take an add into its step.
  bool ends_int8_layer(const Value* value) const {
    const Node* node = value->producer;
    if (node == nullptr || value->readers.size() != 1 || graph_.is_output(value)) return false;
    return as_activation(*node) ? ends_int8_layer(node->input(0)) : is_int8_.contains(node) && is_int8_.at(node);
  }

  /// One side of the add stays in registers. If the other comes from an INT8 layer too, it goes through memory, in a
  /// quarter of the bytes if it is rounded.
  void round_shortcut(const Node& add) {
    if (!leads_to_int8_.contains(&add) || !ends_int8_layer(add.input(0)) || !ends_int8_layer(add.input(1))) return;
    rounded_.insert(
        *std::ranges::min_element(add.inputs, {}, [&](const Value* side) { return depth_[side->producer]; }));
  }

  /// Rounding again with the same range changes nothing, and costs nothing.
  const Value* range_of(const Value* value) const {
    const Value* range = value;
    while (value->producer && (value->producer->op.is_view() || value->producer->op.is<ops::MaxPool>())) {
      value = value->producer->input(0);
      if (rounded_.contains(value)) range = value;
    }
    return range;
  }

  const Graph& graph_;
  std::map<const Node*, bool> is_int8_;
  std::map<const Node*, int64_t> depth_;
  std::set<const Node*> leads_to_int8_;
  std::set<const Value*> rounded_;
};

}  // namespace

std::vector<Rounding> place_roundings(const Graph& graph, std::span<const Multiplication> layers) {
  return Placement(graph, layers).roundings();
}

}  // namespace qfuse
