#include "quantize/qdq.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/quantization.hpp"
#include "quantize/weights.hpp"

namespace qfuse {
namespace {

constexpr double smallest_range = 1e-18;

/// Zero is always one of the levels, since padding is made of it.
Quantization quantization_for(RealRange range) {
  const double low = std::min(range.min, 0.0F);
  const double width = std::max(range.max, 0.0F) - low;
  if (width < smallest_range) return {};
  return {static_cast<float>(width / 255), static_cast<int32_t>(std::nearbyint(-low / width * 255))};
}

/// Adds a node, and names it and its first output.
Node& add_named(Graph& graph, Op op, std::vector<Value*> inputs, const std::string& name, const Node* before) {
  Node& node = graph.add_node(std::move(op), std::move(inputs), name, before);
  node.origins = {name};
  node.output()->name = name;
  return node;
}

Node& twin_of(const Graph& copy, const Node* node) { return *copy.value(node->output()->id)->producer; }

/// Without a quantization, each run finds one.
void round_activation(Graph& graph, const Rounding& rounding, std::optional<Quantization> quantization) {
  Value* value = graph.value(rounding.value->id);
  const Node* before = &*(value->producer ? std::next(value->producer->position) : graph.nodes().begin());
  std::vector<Value*> stored;
  if (quantization) {
    stored = {value, graph.add_constant(Tensor::scalar(quantization->scale)),
              graph.add_constant(Tensor::scalar(static_cast<uint8_t>(quantization->zero_point)))};
    stored[0] = add_named(graph, ops::QuantizeLinear{}, stored, value->name + "_quantized", before).output();
  } else {
    stored = add_named(graph, ops::DynamicQuantizeLinear{}, {value}, value->name + "_quantized", before).outputs;
  }
  stored[1]->name = value->name + "_scale";
  stored[2]->name = value->name + "_zero_point";
  Value* rounded = add_named(graph, ops::DequantizeLinear{}, stored, value->name + "_dequantized", before).output();
  for (const Node* original : rounding.readers) {
    Node& reader = twin_of(graph, original);
    for (size_t index = 0; index < reader.inputs.size(); ++index)
      if (reader.inputs[index] == value) graph.set_input(reader, index, rounded);
  }
}

/// Replaces one of the node's inputs, and returns the corrected bias.
std::vector<float> replace_weights(Graph& graph, Node& node, size_t index, const FloatWeights& weights,
                                   const LayerScales& scales, const InputMoments* moments, int threads) {
  const RoundedWeights rounded = round_weights(weights, scales, moments, threads);
  const std::string name = node.name + (index == 2 ? "_recurrent_weights" : "_weights");
  const Tensor steps =
      scales.granularity == Granularity::channel ? Tensor::vector(rounded.scales) : Tensor::scalar(rounded.scales[0]);
  const std::vector stored{graph.add_constant(rounded.levels, name + "_quantized"),
                           graph.add_constant(steps, name + "_scale"),
                           graph.add_constant(Tensor::zeros(DType::i8, steps.shape()), name + "_zero_point")};
  const ops::DequantizeLinear dequantize{.axis = weights.order[0]};
  graph.set_input(node, index, add_named(graph, dequantize, stored, name + "_dequantized", &node).output());
  return rounded.bias;
}

/// By the node that reads it, the step of a value that is rounded to a fixed range.
using Steps = std::map<std::pair<const Value*, const Node*>, float>;

std::optional<float> step_of(const Steps& steps, const Value* value, const Node* reader) {
  const auto entry = steps.find({value, reader});
  return entry == steps.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<float> output_step(const Multiplication& layer, const Steps& steps) {
  for (const Value* value = layer.node->output();; value = value->readers[0]->output()) {
    for (const Node* reader : value->readers)
      if (const std::optional<float> step = step_of(steps, value, reader)) return step;
    if (value->readers.size() != 1) return std::nullopt;
    const Op& next = value->readers[0]->op;
    if (!next.is_view() && !next.is<ops::Relu, ops::Clip, ops::MaxPool, ops::Concat>()) return std::nullopt;
  }
}

}  // namespace

Graph insert_qdq(const Graph& graph, const Selection& selection, std::span<const Rounding> roundings,
                 const ScalableValues& scalable, const Calibration& calibration, const Recipe& recipe) {
  Graph quantized = graph.clone();
  std::map<const Value*, std::vector<float>> divisors;
  std::map<const Node*, std::span<const float>> output_divisors;
  for (const auto& [value, how] : scalable) {
    output_divisors[how.producer->node] = divisors[value] = how.choose_divisors(calibration.histogram_of(value));
    if (divisors[value].empty()) continue;

    for (const Value* scaled = value; scaled != how.producer->data(); scaled = scaled->producer->input(0))
      quantized.value(scaled->id)->name += divided_suffix;
    Divisors{how.producer->map.channel_axis, divisors[value]}.store(quantized, *quantized.value(value->id));
  }

  Steps steps;
  for (const Rounding& rounding : roundings) {
    std::optional<Quantization> chosen;
    if (rounding.range) {
      chosen = quantization_for(calibration.range_of(rounding.range, divisors[rounding.range]));
      for (const Node* reader : rounding.readers) steps[{rounding.value, reader}] = chosen->scale;
    }
    round_activation(quantized, rounding, chosen);
  }

  const int threads = calibration.threads();
  const LayerScales usual{recipe.granularity, recipe.headroom};
  for (const Multiplication& layer : selection.layers) {
    Node& node = twin_of(quantized, layer.node);
    if (layer.is_int8_layer()) {
      const LayerScales scales{
          usual.granularity,         usual.headroom,         step_of(steps, layer.data(), layer.node),
          output_step(layer, steps), divisors[layer.data()], output_divisors[layer.node]};
      const std::vector<float> bias =
          replace_weights(quantized, node, 1, FloatWeights::of(layer), scales, calibration.moments_of(layer), threads);
      if (layer.has_bias())
        quantized.set_input(node, 2, quantized.add_constant(Tensor::vector(bias), node.name + "_bias"));
    } else if (layer.is_int8() && layer.kind == Multiplication::Kind::recurrent) {
      // Both directions share a gate's scale, since scales run along one axis.
      for (const size_t index : {1, 2})
        replace_weights(quantized, node, index, {node.input(index)->constant, {1, 0, 2}}, usual, nullptr, threads);
    }
  }
  for (const Node& node : graph.nodes())
    if (selection.others.contains(&node) && is_embedding(node))
      replace_weights(quantized, twin_of(quantized, &node), 0,
                      {.values = node.input(0)->constant, .order = {0, 1}, .summed_in_pairs = false}, usual, nullptr,
                      threads);
  quantized.verify();
  return quantized;
}

}  // namespace qfuse
