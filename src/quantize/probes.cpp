#include "quantize/probes.hpp"

#include <set>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "quantize/rounding.hpp"
#include "quantize/selection.hpp"

namespace qfuse {
namespace {

bool is_row_of_features(const Type& type) {
  return type.shape.size() >= 2 && type.shape[1] != 1 && product(std::span(type.shape).subspan(2)) == 1;
}

/// Behind any bias and move.
bool comes_from_layer(const Value* value) {
  const Node* node = value->producer;
  if (node == nullptr || multiplies(*node)) return node != nullptr;
  if (const std::optional<Affine> bias = node->op.is<ops::Add>() ? as_affine(*node) : std::nullopt)
    return comes_from_layer(bias->input);
  return (node->op.is_view() || node->op.is<ops::Split, ops::Gather>()) && comes_from_layer(node->input(0));
}

class Finder {
 public:
  Finder(const Graph& graph, const Graph& copy)
      : copy_(copy), is_noisy_(graph.value_count()), is_chosen_(graph.value_count()) {
    for (const Node& node : graph.nodes()) {
      const auto reads = [&](const std::vector<bool>& marks) {
        return std::ranges::any_of(node.inputs, [&](const Value* input) { return input && marks[input->id]; });
      };
      const bool is_layer = multiplies(node) || is_embedding(node);
      const bool chooses = !is_layer && (reads(is_chosen_) || (reads(is_noisy_) && makes_decisions(node)));
      for (const Value* output : node.outputs) {
        is_noisy_[output->id] = is_layer || (reads(is_noisy_) && (output->type.dtype == DType::f32 || chooses));
        is_chosen_[output->id] = chooses;
      }
    }
    for (size_t index = 0; const Graph::Output& output : graph.outputs())
      visit(output.value, copy.outputs()[index++].value, output.name, output.name);
  }

  std::vector<Probe> probes() && { return std::move(probes_); }

 private:
  /// `twin` is the copy's counterpart of `value`, as its reader sees it.
  void visit(const Value* value, const Value* twin, const std::string& output, const std::string& name) {
    if (value->constant || value->contents) return;
    const Value* source = value;
    while (source->producer && source->producer->op.is_view() && !is_chosen_[source->id])
      source = source->producer->input(0);
    const Node* node = source->producer;
    const Node* twin_node = copy_.value(source->id)->producer;
    const bool is_chosen = is_chosen_[source->id];
    if (is_chosen || (node && node->op.is<ops::Concat>())) {
      if (!opened_.insert(node).second) return;
      for (size_t index = 0; index < node->inputs.size(); ++index)
        if (const Value* part = node->inputs[index]; part && (!is_chosen || is_noisy_[part->id]))
          visit(part, twin_node->inputs[index], output, formatted("{} < {}", output, part->name));
      return;
    }
    if (value->type.dtype != DType::f32) return;

    using enum Probe::Kind;
    if (!node || !node->op.is<ops::Softmax, ops::LogSoftmax, ops::Sigmoid>()) {
      if (plain_.insert(value).second)
        probes_.push_back({.name = name,
                           .kind = is_row_of_features(value->type) ? maybe_classes : plain,
                           .value = {twin->id, 1},
                           .is_row = is_row_of_features(value->type)});
    } else if (opened_.insert(node).second) {
      const auto* scores = node->op.as<ops::Softmax>();
      const auto* logarithms = node->op.as<ops::LogSoftmax>();
      const int64_t logits = twin_node->input(0)->id;
      probes_.push_back(scores || logarithms ? Probe{name,
                                                     softmax,
                                                     {logits, normalize_axis(scores ? scores->axis : logarithms->axis,
                                                                             source->type.rank())}}
                                             : Probe{name, sigmoid, {logits, 1}});
    }
  }

  const Graph& copy_;
  /// By id: whether rounding a layer changes it.
  std::vector<bool> is_noisy_;
  /// By id: whether it follows from a choice among such values, as after a comparison, a TopK or non-maximum
  /// suppression. A tiny error may reorder it, so it is as good as the floats that were chosen from.
  std::vector<bool> is_chosen_;
  std::set<const Node*> opened_;
  std::set<const Value*> plain_;
  std::vector<Probe> probes_;
};

/// Whether it has one or three channels on an axis where an input has as many.
bool is_like_an_input_image(const Type& type, const Graph& graph) {
  const auto is_alike = [&](const Value* input, size_t axis) {
    return input->type.shape.size() == 4 && type.shape.size() == 4 && input->type.shape[axis] == type.shape[axis] &&
           (type.shape[axis] == 1 || type.shape[axis] == 3);
  };
  return std::ranges::any_of(graph.inputs(),
                             [&](const Value* input) { return is_alike(input, 1) || is_alike(input, 3); });
}

bool is_plain(const Probe& probe) {
  return probe.kind == Probe::Kind::plain || probe.kind == Probe::Kind::maybe_classes;
}

Probe::Task task_of(const std::vector<Probe>& probes, const Graph& graph) {
  using enum Probe::Task;
  const auto type_at = [&](const Probe& probe) -> const Type& { return graph.value(probe.value.value)->type; };
  const auto scores_places = [&](const Probe& probe) {
    const size_t rank = type_at(probe).shape.size();
    return !is_plain(probe) && (rank == 3 || (rank > 3 && !is_row_of_features(type_at(probe))));
  };
  if (std::ranges::any_of(probes, scores_places)) return std::ranges::any_of(probes, is_plain) ? detection : mask;
  return probes.size() == 1 && is_plain(probes[0]) && is_like_an_input_image(type_at(probes[0]), graph) ? picture : any;
}

}  // namespace

std::vector<Probe> find_probes(const Graph& graph, const Graph& copy) {
  std::vector<Probe> probes = Finder(graph, copy).probes();
  const std::vector<Probe> originals = Finder(graph, graph).probes();
  Probe::Task task = task_of(probes, copy);
  if (task == Probe::Task::any && is_transformer(graph)) task = Probe::Task::tokens;
  for (size_t index = 0; Probe& probe : probes) {
    const Value* value = graph.value(originals[index++].value.value);
    probe.task = task;
    if (!is_plain(probe)) continue;
    // A list of boxes looks like rows of logits.
    if (task == Probe::Task::detection) probe.kind = Probe::Kind::plain;
    if (task != Probe::Task::tokens) continue;
    // A transformer's features have a few huge channels, and would pass for logits.
    const bool is_list = probe.is_row || (value->type.rank() == 3 && value->type.shape[2] != 1);
    probe.kind = is_list && comes_from_layer(value) ? Probe::Kind::maybe_classes : Probe::Kind::plain;
    if (!probe.is_row) probe.value.channel_axis = -1;
  }
  return probes;
}

}  // namespace qfuse
