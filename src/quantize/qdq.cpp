#include "quantize/qdq.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/quantization.hpp"
#include "quantize/key_centring.hpp"
#include "quantize/portable.hpp"
#include "quantize/rounding_means.hpp"

namespace qfuse {
namespace {

using namespace ops;

constexpr double smallest_range = 1e-18;

/// Zero is always one of the levels, since padding is made of it.
Quantization quantization_for(RealRange range) {
  const double low = std::min(range.min, 0.0F);
  const double width = std::max(range.max, 0.0F) - low;
  if (width < smallest_range) return {};
  return {static_cast<float>(width / 255), static_cast<int32_t>(std::nearbyint(-low / width * 255))};
}

void store_weights(Graph& graph, Node& node, size_t index, int64_t axis, const RoundedWeights& rounded,
                   Granularity granularity) {
  const std::string name = node.name + (index == 2 ? "_recurrent_weights" : "_weights");
  const Tensor steps =
      granularity == Granularity::channel ? Tensor::vector(rounded.scales) : Tensor::scalar(rounded.scales[0]);
  store_dequantized(graph, node, index, rounded.levels, steps, axis, name);
}

bool is_input_moved(const Value* value) {
  while (value->producer && value->producer->op.is_view()) value = value->producer->input(0);
  return value->producer == nullptr;
}

/// That of a Q or a DQ, if it is fixed.
std::optional<float> step_of(const Node& node) {
  const Tensor& scale = node.input(1)->constant;
  return scale ? std::optional(scale.elements<float>()[0]) : std::nullopt;
}

/// For each channel of a layer's result, the step that it is rounded to, if only clamps, factors and moves come first.
std::vector<float> output_steps(const Node& layer, const LinearMap& map) {
  std::vector<float> steps(map.bias.size(), 1);
  bool has_moved = false;
  for (const Value* value = layer.output();; value = value->readers[0]->output()) {
    for (const Node* reader : value->readers)
      if (reader->op.is<QuantizeLinear>()) {
        for (float& step : steps) step *= step_of(*reader).value();
        return steps;
      }
    if (value->readers.size() != 1) return {};
    const Node& next = *value->readers[0];
    const std::optional<Affine> factor = next.op.is<Mul>() && !has_moved ? as_affine(next) : std::nullopt;
    if (factor && factor->axis == map.channel_axis && std::ranges::min(factor->scale) > 0)
      std::ranges::transform(steps, factor->scale, steps.begin(), std::divides{});
    else if (next.op.is_view() || next.op.is<Concat>())
      has_moved = true;
    else if (!next.op.is<Relu, Clip, MaxPool>())
      return {};
  }
}

}  // namespace

QdqWriter::QdqWriter(const Graph& prepared, std::span<const Multiplication> layers, std::span<const Rounding> roundings,
                     const ChannelScales& scales, const Calibration& calibration, const Recipe& recipe)
    : divided_(prepared, layers, scales),
      tokens_(layers, calibration),
      scales_(scales),
      calibration_(calibration),
      recipe_(recipe) {
  centre_keys(divided_.graph(), layers, calibration);
  std::vector<const Node*> readers;
  std::vector<RoundedValue> inputs;
  for (const Rounding& rounding : roundings)
    for (const Multiplication& layer : layers)
      if (rounding.range && layer.is_int8_layer() && layer.has_bias() &&
          std::ranges::count(rounding.readers, layer.node) > 0) {
        readers.push_back(layer.node);
        inputs.push_back({{divided_.id_of(rounding.value), layer.map.channel_axis},
                          quantization_for(scales.range_of(rounding.range).value()),
                          offset_for(rounding)});
      }
  for (size_t index = 0; std::vector<float>& errors :
                         mean_rounding_errors(float_graph(), inputs, calibration.examples(), calibration.threads())) {
    remembered_[readers[index]].scales = {.input = inputs[index].quantization.scale, .input_errors = std::move(errors)};
    ++index;
  }
}

/// Pixels from -1 to 1 all lie halfway between two levels. Half a step makes them exact, and the bias takes it back.
float QdqWriter::offset_for(const Rounding& rounding) const {
  if (recipe_.calibration != Calibrator::mse || recipe_.ranges.contains(rounding.range->name) ||
      !is_input_moved(rounding.range))
    return 0;
  const RealRange range = scales_.range_of(rounding.range).value();
  const Quantization quantization = quantization_for(range);
  const bool is_symmetric = range.max > 0 && std::abs(range.min + range.max) < quantization.scale / 100;
  return is_symmetric && range.max == calibration_.histogram_of(rounding.range)->whole_range().max
             ? quantization.dequantize(0) - range.min
             : 0;
}

bool QdqWriter::spend_headroom(const Multiplication& layer) {
  return layer.is_int8_layer() && !layer.is_depthwise() && layer.weights().size() < Headroom::small_layer &&
         without_headroom_.insert(layer.node).second;
}

void QdqWriter::round_activation(Graph& graph, const Rounding& rounding) const {
  Value* value = graph.value(divided_.id_of(rounding.value));
  const Node* before = node_after(graph, value);
  std::vector<Value*> stored;
  if (rounding.range) {
    const Quantization quantization = quantization_for(scales_.range_of(rounding.range).value());
    stored = {value, graph.add_constant(Tensor::scalar(quantization.scale)),
              graph.add_constant(Tensor::scalar(static_cast<uint8_t>(quantization.zero_point)))};
    if (const float offset = offset_for(rounding); offset != 0)
      stored[0] =
          add_named(graph, Add{}, {value, graph.add_constant(Tensor::scalar(offset))}, value->name + "_aligned", before)
              .output();
    stored[0] = add_named(graph, QuantizeLinear{}, stored, value->name + "_quantized", before).output();
  } else {
    stored = add_named(graph, DynamicQuantizeLinear{}, {value}, value->name + "_quantized", before).outputs;
  }
  stored[1]->name = value->name + "_scale";
  stored[2]->name = value->name + "_zero_point";
  Value* rounded = add_named(graph, DequantizeLinear{}, stored, value->name + "_dequantized", before).output();
  for (const Node* original : rounding.readers) {
    Node& reader = twin_of(graph, original);
    for (size_t index = 0; index < reader.inputs.size(); ++index)
      if (reader.inputs[index] == value) graph.set_input(reader, index, rounded);
  }
}

void QdqWriter::round_layer(Graph& graph, const Multiplication& layer) {
  Node& node = twin_of(graph, layer.node);
  const Multiplication divided{&node, layer.kind, as_linear_map(node).value()};
  LayerScales scales{recipe_.granularity, recipe_.headroom, step_of(*node.input(0)->producer),
                     output_steps(node, divided.map), scales_.divisors_of(layer.data())};
  if (without_headroom_.contains(layer.node)) scales.headroom.typical_level = INT8_MAX;
  auto& [known, rounded] = remembered_[layer.node];
  if (known.input == scales.input) scales.input_errors = known.input_errors;
  // Weights that suit some step of the result are as good as any where there is none.
  if (!rounded.levels || known.input != scales.input || known.headroom != scales.headroom ||
      (!scales.outputs.empty() && known.outputs != scales.outputs)) {
    rounded = round_weights(FloatWeights::of(divided), scales, calibration_.moments_of(layer), calibration_.threads());
    known = scales;
  }
  store_weights(graph, node, 1, layer.map.output_axis, rounded, recipe_.granularity);
  if (!layer.has_bias()) return;
  graph.set_input(node, 2, graph.add_constant(Tensor::vector(rounded.bias), node.name + "_bias"));
  if (recipe_.portable && scales.input) store_integer_bias(graph, node, rounded.bias, *scales.input, rounded.scales);
}

Graph QdqWriter::write(const Selection& selection, std::span<const Rounding> roundings) {
  Graph graph = divided_.graph().clone();
  for (const Rounding& rounding : roundings) round_activation(graph, rounding);
  const auto round_plainly = [&](Node& node, size_t index, const FloatWeights& weights, const InputMoments* moments) {
    RoundedWeights& rounded = plain_weights_[{node.output()->id, index}];
    if (!rounded.levels)
      rounded = round_weights(weights, {recipe_.granularity, recipe_.headroom}, moments, calibration_.threads());
    store_weights(graph, node, index, weights.order[0], rounded, recipe_.granularity);
  };
  tokens_.write(graph, selection.layers);
  std::vector<const Node*> tables = selection.tables;
  for (const Multiplication& layer : selection.layers) {
    if (layer.is_int8_layer()) round_layer(graph, layer);
    if (layer.is_int8_of(Multiplication::Kind::table)) tables.push_back(layer.node);
    if (!layer.is_int8_of(Multiplication::Kind::recurrent)) continue;
    // Both directions share a gate's scale, since scales run along one axis.
    for (size_t index = layer.keeps_data_float ? 2 : 1; index <= 2; ++index)
      round_plainly(twin_of(graph, layer.node), index,
                    {.values = layer.node->input(index)->constant, .order = {1, 0, 2}, .summed_in_pairs = false},
                    calibration_.moments_of(layer, index));
  }
  for (const Node* table : tables)
    round_plainly(twin_of(graph, table), 0,
                  {.values = table->input(0)->constant, .order = {0, 1}, .summed_in_pairs = false}, nullptr);
  graph.verify();
  return graph;
}

}  // namespace qfuse
