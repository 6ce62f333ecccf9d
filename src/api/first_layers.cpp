#include "api/first_layers.hpp"

#include <ranges>

#include "graph/copying.hpp"
#include "ops/conv.hpp"
#include "ops/normalization.hpp"
#include "quantize/layers.hpp"

namespace qfuse {
namespace {

using Tap = FirstLayers::Tap;

/// Deeper down, statistics depend on what the samples show as much as on their scale.
constexpr int most_layers_before = 5;
/// To tell by their pattern whether statistics come from training.
constexpr size_t enough_channels = 32;

std::optional<Tap> as_tap(const Node& node) {
  const auto* norm = node.op.as<ops::BatchNormalization>();
  if (!norm || !node.input(3)->constant || !node.input(4)->constant || node.input(0)->type.rank() < 2)
    return std::nullopt;
  Tap tap{&node, node.input(3)->constant.to_vector<double>(), node.input(4)->constant.to_vector<double>()};
  for (double& variance : tap.deviations) variance = std::sqrt(variance);
  return tap.means.empty() ? std::nullopt : std::optional(tap);
}

std::vector<Tap> find_taps(const Graph& graph, const Value& input) {
  std::map<const Value*, int> layers_before{{&input, 0}};
  std::vector<Tap> taps;
  size_t channels = 0;
  const Node* first_layer = nullptr;
  for (const Node& node : graph.nodes()) {
    int layers = -1;
    for (const Value* operand : node.inputs)
      if (const auto entry = layers_before.find(operand); entry != layers_before.end())
        layers = std::max(layers, entry->second);
    if (layers < 0 || layers > most_layers_before) continue;
    if (!first_layer && multiplies(node)) first_layer = &node;
    if (const std::optional<Tap> tap = as_tap(node)) {
      taps.push_back(*tap);
      channels += tap->means.size();
      if (channels >= enough_channels) break;
    }
    for (const Value* output : node.outputs)
      if (output->type.dtype == DType::f32) layers_before[output] = layers + (multiplies(node) ? 1 : 0);
  }
  if (taps.empty() && first_layer && first_layer->op.is<ops::Conv>()) taps.push_back({first_layer});
  return taps;
}

/// A graph with the same inputs that ends at the taps.
Graph cut_at(const Graph& graph, std::span<const Tap> taps) {
  const auto value_of = [](const Tap& tap) { return tap.means.empty() ? tap.node->output() : tap.node->input(0); };
  std::set<const Node*> needed;
  for (const Tap& tap : taps) needed.insert(value_of(tap)->producer);
  for (const Node& node : graph.nodes() | std::views::reverse)
    if (needed.contains(&node))
      for (const Value* input : node.inputs)
        if (input) needed.insert(input->producer);

  Graph cut;
  std::map<const Value*, Value*> copies{{nullptr, nullptr}};
  for (const Value* input : graph.inputs()) copies[input] = cut.add_input(input->name, input->type);
  for (const Node& node : graph.nodes()) {
    if (!needed.contains(&node)) continue;
    std::vector<Value*> inputs;
    for (const Value* input : node.inputs) {
      if (!copies.contains(input)) copies[input] = add_constant_like(cut, *input);
      inputs.push_back(copies[input]);
    }
    const Node& copy = add_node_like(cut, node, node.op, std::move(inputs));
    for (size_t i = 0; i < node.outputs.size(); ++i) copies[node.outputs[i]] = copy.outputs[i];
  }
  for (const Tap& tap : taps) cut.add_output(std::to_string(cut.outputs().size()), copies.at(value_of(tap)));
  return cut;
}

void add_channels(const Tensor& value, std::vector<Spread>& channels) {
  if (value.size() == 0) return;
  channels.resize(value.shape()[1]);
  const int64_t plane = element_count(std::span(value.shape()).subspan(2));
  // A few thousand elements settle a channel. An odd step does not keep to the same columns.
  const int64_t step = plane / 2048 | 1;
  const float* elements = value.elements<float>().data();
  for (int64_t start = 0; start < value.size(); start += plane)
    for (int64_t i = 0; i < plane; i += step) channels[start / plane % channels.size()].add(elements[start + i]);
}

}  // namespace

FirstLayers::FirstLayers(const Model& model, size_t input)
    : model_(model), input_(input), taps_(find_taps(model.graph(), *model.graph().inputs()[input])) {
  if (!taps_.empty())
    program_ = std::make_unique<Program>(cut_at(model.graph(), taps_), CompileOptions{.threads = model.threads()});
}

FirstLayers::Measurement FirstLayers::measure(std::span<const Sample> samples, Rescaling rescaling) const {
  Measurement measurement(taps_.size());
  for (Sample sample : samples) try {
      sample[input_] = sample[input_].clone();
      for (float& element : sample[input_].elements<float>()) element = element * rescaling.gain + rescaling.shift;
      const std::vector<Tensor> values = program_->run(model_.as_taken(sample));
      for (size_t i = 0; i < values.size(); ++i) add_channels(values[i], measurement[i]);
    } catch (const Error&) {
      continue;  // The quantizer says what is wrong with it.
    }
  return measurement;
}

}  // namespace qfuse
