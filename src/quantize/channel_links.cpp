#include "quantize/channel_links.hpp"

#include <numeric>
#include <ranges>

#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "ops/shape.hpp"
#include "quantize/channel_moves.hpp"

namespace qfuse {
namespace {

using namespace ops;

/// Each channel takes a histogram of its own.
constexpr int64_t most_channels = 8192;

/// Whether a Mul behind it joins its step.
bool takes_factor(const Node& node) {
  return node.outputs.size() == 1 &&
         (as_activation(node) || as_affine(node) ||
          node.op.is<Add, Sub, Mul, Div, LayerNormalization, InstanceNormalization, GroupNormalization>());
}

/// By value id: the axis that the layers ahead will take for the channels.
std::vector<std::optional<int64_t>> foresee_axes(const Graph& graph) {
  std::vector<std::optional<int64_t>> axes(graph.value_count());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (node.op.is_deferred() || node.outputs.empty()) continue;
    const std::optional<LinearMap> map = as_linear_map(node);
    const std::optional<int64_t> ahead = map ? map->channel_axis : axes[node.output()->id];
    if (!ahead) continue;
    for (const Value* input : node.inputs) {
      if (input == nullptr || input->constant || input->type.dtype != DType::f32) continue;
      const int64_t rank = input->type.rank();
      if (const auto* transpose = node.op.as<Transpose>())
        axes[input->id] = transpose->permutation(rank)[*ahead];
      else if (rank == node.output()->type.rank())
        axes[input->id] = ahead;
      else if (rank > 3)
        axes[input->id] = 1;
    }
  }
  return axes;
}

}  // namespace

size_t gate_index(const Node& node) { return node.input(0)->type.shape == node.output()->type.shape ? 1 : 0; }

ChannelLinks::ChannelLinks(const Graph& graph, std::span<const Multiplication> layers,
                           std::span<const Rounding> roundings, const Recipe& recipe) {
  if (recipe.calibration != Calibrator::mse || recipe.granularity != Granularity::channel) return;
  std::map<const Node*, const Multiplication*> layer_of;
  for (const Multiplication& layer : layers) layer_of[layer.node] = &layer;
  const std::vector<std::optional<int64_t>> axes = foresee_axes(graph);
  const auto start_behind = [&](const Value* value) {
    if (start(value, axes[value->id])) sources_[value] = Source::new_factors;
  };
  std::ranges::for_each(graph.inputs(), start_behind);

  for (const Node& node : graph.nodes()) {
    if (node.op.is<ShapeOf, Size>() || (layer_of.contains(&node) && add_layer(*layer_of[&node])) || add_sum(node) ||
        add_factors(node) || add_gate(node))
      continue;
    const std::vector<Tensor> moved = move_labels(node, [&](const Value* value) { return labels_of(value); });
    for (size_t index = 0; index < moved.size(); ++index) labels_[node.outputs[index]] = moved[index];
    if (!moved.empty()) continue;
    for (const Value* input : node.inputs) fix(input);
    // In other engines a Mul would part a clamp or an add from its INT8 kernel.
    if (takes_factor(node) && !(recipe.portable && (node.op.is<Clip>() || is_residual_add(node))))
      start_behind(node.output());
  }

  for (const Graph::Output& output : graph.outputs()) fix(output.value);
  for (const Rounding& rounding : roundings)
    if (rounding.range == nullptr || recipe.ranges.contains(rounding.range->name) || !axis_of(rounding.range)) {
      fix(rounding.value);
      fix(rounding.range);
    }
}

Tensor ChannelLinks::labels_of(const Value* value) const {
  const auto entry = labels_.find(value);
  return entry == labels_.end() ? Tensor() : entry->second;
}

int64_t ChannelLinks::root_of(int64_t label) const {
  while (parents_[label] != label) label = parents_[label];
  return label;
}

/// The older label becomes the root, so `fixed` stays one.
void ChannelLinks::join(int64_t first, int64_t second) {
  first = root_of(first);
  second = root_of(second);
  parents_[std::max(first, second)] = std::min(first, second);
}

void ChannelLinks::fix(const Value* value) {
  if (const Tensor labels = labels_of(value))
    for (const int64_t label : labels.elements<int64_t>()) join(label, fixed);
}

bool ChannelLinks::start(const Value* value, std::optional<int64_t> axis) {
  const Type& type = value->type;
  if (!axis || type.dtype != DType::f32 || !type.shape[*axis].is_constant()) return false;
  Shape shape(type.rank(), 1);
  shape[*axis] = type.shape[*axis].value();
  if (shape[*axis] < 2 || shape[*axis] > most_channels) return false;
  std::vector<int64_t> labels(shape[*axis]);
  std::iota(labels.begin(), labels.end(), group_count());
  parents_.insert(parents_.end(), labels.begin(), labels.end());
  labels_[value] = Tensor::of(shape, labels);
  return true;
}

bool ChannelLinks::add_layer(const Multiplication& layer) {
  if (!layer.has_plain_weights()) return false;
  if (axis_of(layer.data()) != layer.map.channel_axis) fix(layer.data());
  start(layer.node->output(), layer.map.channel_axis);
  sources_[layer.node->output()] = Source::weights;
  return true;
}

bool ChannelLinks::add_sum(const Node& node) {
  if (!node.op.is<Add, Sub>()) return false;
  const Tensor left = labels_of(node.input(0));
  const Tensor right = labels_of(node.input(1));
  if (!left || !right || left.shape() != right.shape()) return false;
  for (int64_t index = 0; index < left.size(); ++index)
    join(left.elements<int64_t>()[index], right.elements<int64_t>()[index]);
  labels_[node.output()] = left;
  return true;
}

bool ChannelLinks::add_factors(const Node& node) {
  const std::optional<Affine> affine = node.op.is<Mul>() ? as_affine(node) : std::nullopt;
  if (!affine || !affine->axis || affine->input != node.input(0)) return false;
  if (axis_of(affine->input) != affine->axis) fix(affine->input);
  start(node.output(), affine->axis);
  sources_[node.output()] = Source::own_factors;
  return true;
}

bool ChannelLinks::add_gate(const Node& node) {
  if (!node.op.is<Mul>()) return false;
  const Value* gate = node.input(gate_index(node));
  const Value* gated = node.input(1 - gate_index(node));
  const Dims& shape = node.output()->type.shape;
  const std::optional<int64_t> axis = axis_of(gated);
  if (!axis || gate->constant || gated->type.shape != shape || gate->type.shape == shape ||
      gate->type.shape.size() != shape.size() || gate->type.shape[*axis] != shape[*axis] || !start(node.output(), axis))
    return false;
  fix(gate);
  sources_[node.output()] = Source::gate;
  return true;
}

Tensor ChannelLinks::groups_of(const Value* value) const {
  const Tensor labels = labels_of(value);
  if (!labels) return {};
  Tensor groups = labels.clone();
  for (int64_t& label : groups.elements<int64_t>()) label = root_of(label);
  return std::ranges::max(groups.elements<int64_t>()) == fixed ? Tensor() : groups;
}

std::optional<int64_t> ChannelLinks::axis_of(const Value* value) const {
  const Tensor labels = labels_of(value);
  return labels ? qfuse::axis_of(labels, labels.rank()) : std::nullopt;
}

std::optional<ChannelLinks::Source> ChannelLinks::source_of(const Value* value) const {
  const auto entry = sources_.find(value);
  return entry == sources_.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace qfuse
