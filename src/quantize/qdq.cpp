#include "quantize/qdq.hpp"

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/quantization.hpp"
#include "quantize/weights.hpp"

namespace qfuse {
namespace {

/// Adds a node, and names it and its output.
Value* add_named(Graph& graph, Op op, std::vector<Value*> inputs, const std::string& name, const Node* before) {
  Node& node = graph.add_node(std::move(op), std::move(inputs), name, before);
  node.origins = {name};
  node.output()->name = name;
  return node.output();
}

Node& twin_of(const Graph& copy, const Node* node) { return *copy.value(node->output()->id)->producer; }

void round_activation(Graph& graph, const Rounding& rounding, Quantization quantization) {
  Value* value = graph.value(rounding.value->id);
  const Node* before = &*(value->producer ? std::next(value->producer->position) : graph.nodes().begin());
  Value* scale = graph.add_constant(Tensor::scalar(quantization.scale), value->name + "_scale");
  Value* zero_point =
      graph.add_constant(Tensor::scalar(static_cast<uint8_t>(quantization.zero_point)), value->name + "_zero_point");
  Value* bytes =
      add_named(graph, ops::QuantizeLinear{}, {value, scale, zero_point}, value->name + "_quantized", before);
  Value* rounded =
      add_named(graph, ops::DequantizeLinear{}, {bytes, scale, zero_point}, value->name + "_dequantized", before);
  for (const Node* original : rounding.readers) {
    Node& reader = twin_of(graph, original);
    for (size_t index = 0; index < reader.inputs.size(); ++index)
      if (reader.inputs[index] == value) graph.set_input(reader, index, rounded);
  }
}

void replace_weights(Graph& graph, const Multiplication& layer, const RoundedWeights& weights) {
  Node& node = twin_of(graph, layer.node);
  const std::string name = node.name + "_weights";
  Value* levels = graph.add_constant(weights.levels, name + "_quantized");
  Value* scales = graph.add_constant(Tensor::vector(weights.scales), name + "_scale");
  Value* zero_points = graph.add_constant(Tensor::zeros(DType::i8, {std::ssize(weights.scales)}), name + "_zero_point");
  graph.set_input(node, 1,
                  add_named(graph, ops::DequantizeLinear{.axis = layer.map.output_axis}, {levels, scales, zero_points},
                            name + "_dequantized", &node));
  if (layer.has_bias()) graph.set_input(node, 2, graph.add_constant(Tensor::vector(weights.bias), node.name + "_bias"));
}

std::optional<float> output_scale(const Multiplication& layer, const std::map<const Value*, Quantization>& chosen) {
  for (const Value* value = layer.node->output();; value = value->readers[0]->output()) {
    if (chosen.contains(value)) return chosen.at(value).scale;
    if (value->readers.size() != 1) return std::nullopt;
    const Op& next = value->readers[0]->op;
    if (!next.is_view() && !next.is<ops::Relu, ops::Clip, ops::MaxPool, ops::Concat>()) return std::nullopt;
  }
}

}  // namespace

Graph insert_qdq(const Graph& graph, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
                 const std::map<const Value*, ScalableValue>& scalable, const Calibration& calibration) {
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

  std::map<const Value*, Quantization> chosen;
  for (const Rounding& rounding : roundings) {
    chosen[rounding.value] = calibration.histogram_of(rounding.range).best_quantization(divisors[rounding.range]);
    round_activation(quantized, rounding, chosen[rounding.value]);
  }
  for (const Multiplication& layer : layers) {
    if (!layer.is_int8()) continue;
    const LayerScales scales{chosen.at(layer.data()).scale, output_scale(layer, chosen), divisors[layer.data()],
                             output_divisors[layer.node]};
    replace_weights(quantized, layer,
                    round_weights(layer, scales, calibration.moments_of(layer), calibration.threads()));
  }
  quantized.verify();
  return quantized;
}

}  // namespace qfuse
