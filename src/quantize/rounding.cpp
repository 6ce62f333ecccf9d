#include "quantize/rounding.hpp"

#include <map>
#include <ranges>
#include <set>

#include "ops/movement.hpp"
#include "ops/shape.hpp"
#include "passes/vocabulary.hpp"
#include "quantize/portable.hpp"

namespace qfuse {
namespace {

bool picks_elements(const Node* node) {
  return node && (node->op.is_view() || node->op.is<ops::Split>() || passes::is_max_pool(*node));
}

/// Only a value that the model has can have a range. Those that preparing adds have no name.
bool is_models_own(const Value* value) { return !value->name.empty(); }

class Placement {
 public:
  Placement(const Graph& graph, const Selection& selection, const Recipe& recipe)
      : graph_(graph), selection_(selection), recipe_(recipe) {
    for (const Multiplication& layer : selection.layers) {
      multiplications_[layer.node] = &layer;
      if (layer.scores) multiplications_[layer.scores] = &layer;
      if (!layer.is_int8() || !layer.reads_ranges()) continue;
      int8_.insert(layer.node);
      if (layer.kind == Multiplication::Kind::layer) open_steps_.insert(layer.node);
      rounded_.insert(layer.activations().begin(), layer.activations().end());
    }
    for (const Node& node : graph.nodes()) {
      for (const Value* input : node.inputs)
        if (input && input->producer) depth_[&node] = std::max(depth_[&node], depth_[input->producer] + 1);
      if (selection.others.contains(&node)) round_inputs(node);
    }
    // A portable file keeps its pairs in front of a float layer too, or the convolution before would run in float.
    const auto takes_rounded = [&](const Node* reader, const Value* value) {
      return reads_rounded(reader, value) || (recipe.portable && multiplications_.contains(reader));
    };
    for (const Node& node : graph.nodes() | std::views::reverse)
      for (const Value* output : node.outputs)
        if (std::ranges::any_of(output->readers, [&](const Node* reader) { return takes_rounded(reader, output); }))
          leads_to_int8_.insert(&node);
    for (const Node& node : graph.nodes())
      if (is_residual_add(node)) round_shortcut(node);
    for (const Multiplication& layer : selection.layers)
      if (recipe.portable && layer.is_int8() && layer.node->op.is<ops::Conv>())
        rounded_.insert(kernel_result_of(*layer.node));
  }

  std::vector<Rounding> roundings() const {
    std::vector<Rounding> roundings;
    for (int64_t id = 0; id < graph_.value_count(); ++id) {
      const Value* value = graph_.value(id);
      if (!rounded_.contains(value)) continue;
      const auto first = std::ssize(roundings);
      for (const Node* reader : value->readers) {
        const Value* range = range_for(reader, value);
        if (!reads_rounded(reader, value) || (range == nullptr && !multiplications_.contains(reader))) continue;
        auto same = std::ranges::find(roundings.begin() + first, roundings.end(), range, &Rounding::range);
        if (same == roundings.end()) same = roundings.insert(same, {value, range});
        same->readers.push_back(reader);
      }
    }
    return roundings;
  }

 private:
  bool reads_rounded(const Node* reader, const Value* value) const {
    if (const auto entry = multiplications_.find(reader); entry != multiplications_.end())
      return int8_.contains(reader) && std::ranges::count(entry->second->activations(), value) > 0;
    return !selection_.kept_float.contains(reader) && !makes_decisions(*reader) &&
           (int8_.contains(reader) || leads_to_int8_.contains(reader));
  }

  /// Whether an INT8 step makes the value, and could still take an activation or an add.
  bool ends_int8_step(const Value* value) const {
    const Node* node = value->producer;
    if (node == nullptr || value->readers.size() != 1 || graph_.is_output(value)) return false;
    if (open_steps_.contains(node)) return true;
    const std::optional<Affine> affine = as_affine(*node);
    return affine ? ends_int8_step(affine->input) : as_activation(*node) && ends_int8_step(node->input(0));
  }

  /// Of an add that joins an INT8 step, one side stays in registers. This is the other.
  const Value* addend_of(const Node& add) {
    return *std::ranges::min_element(
        add.inputs, {}, [&](const Value* side) { return std::pair(ends_int8_step(side), depth_[side->producer]); });
  }

  /// For a node that doesn't multiply.
  void round_inputs(const Node& node) {
    std::vector<const Value*> inputs{node.input(0)};
    if (is_embedding(node) || (as_activation(node) && ends_int8_step(node.input(0)))) {
      inputs.clear();
    } else if (is_residual_add(node) && (ends_int8_step(node.input(0)) || ends_int8_step(node.input(1)))) {
      inputs = {addend_of(node)};
    } else if (node.op.is_view()) {
      // Moving bytes is no gain on its own, and what is moved may be indices.
      if (!int8_.contains(node.input(0)->producer)) return;
    } else if (!as_affine(node)) {
      inputs.assign(node.inputs.begin(), node.inputs.end());
    }
    const auto has_range = [&](const Value* input) { return is_models_own(input) && range_for(&node, input); };
    if (!std::ranges::all_of(inputs, has_range)) return;
    int8_.insert(&node);
    rounded_.insert(inputs.begin(), inputs.end());
    if (node.op.is<ops::Concat>()) rounded_.insert(node.output());
    if (as_affine(node) || is_residual_add(node)) open_steps_.insert(&node);
  }

  /// If both sides of an add come from INT8 layers, one goes through memory, in a quarter of the bytes if it is
  /// rounded.
  void round_shortcut(const Node& add) {
    if (leads_to_int8_.contains(&add) && ends_int8_step(add.input(0)) && ends_int8_step(add.input(1)) &&
        is_models_own(addend_of(add)))
      rounded_.insert(addend_of(add));
  }

  bool is_int8_concat(const Node* node) const { return node->op.is<ops::Concat>() && selection_.others.contains(node); }

  /// A concat's parts share its range, so that joining them is a plain copy.
  const Value* range_for(const Node* reader, const Value* value) const {
    for (const Node* next = reader; next && is_int8_concat(next);) {
      value = next->output();
      next = value->readers.size() == 1 ? value->readers[0] : nullptr;
    }
    // Rounding again with the same range changes nothing, and costs nothing.
    const Value* range = value;
    for (; !recipe_.ranges.contains(value->name); value = value->producer->input(0)) {
      if (rounded_.contains(value) || !is_models_own(range)) range = value;
      if (!picks_elements(value->producer)) return recipe_.calibration == Calibrator::none ? nullptr : range;
    }
    return value;
  }

  const Graph& graph_;
  const Selection& selection_;
  const Recipe& recipe_;
  std::map<const Node*, const Multiplication*> multiplications_;
  std::map<const Node*, int64_t> depth_;
  std::set<const Node*> int8_;
  /// The INT8 nodes that end in an epilogue.
  std::set<const Node*> open_steps_;
  std::set<const Node*> leads_to_int8_;
  std::set<const Value*> rounded_;
};

}  // namespace

bool makes_decisions(const Node& node) {
  return !node.op.revealed().is<ops::ShapeOf, ops::Size>() &&
         !std::ranges::all_of(node.outputs, [](const Value* output) { return output->type.dtype == DType::f32; });
}

std::vector<Rounding> place_roundings(const Graph& graph, const Selection& selection, const Recipe& recipe) {
  return Placement(graph, selection, recipe).roundings();
}

}  // namespace qfuse
