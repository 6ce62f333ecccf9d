#include "quantize/token_writer.hpp"

#include "base/thread_pool.hpp"
#include "ops/elementwise.hpp"
#include "ops/quantization.hpp"
#include "ops/reduce.hpp"
#include "quantize/editing.hpp"

namespace qfuse {
namespace {

using namespace ops;

/// Their product is the rounded value.
struct ScaledRows {
  Value* levels = nullptr;
  Value* scales = nullptr;
};

ScaledRows round_rows(Graph& graph, Value* value, int64_t axis, const Smoothing& smoothing, const std::string& name,
                      const Node* before) {
  const auto add = [&](Op op, std::vector<Value*> inputs, const std::string& role) {
    return add_named(graph, std::move(op), std::move(inputs), name + role, before).output();
  };
  const auto number = [&](auto element) { return graph.add_constant(Tensor::scalar(element)); };
  std::vector<float> factors = smoothing.divisors;
  std::vector<float> shifts = smoothing.centres;
  for (float& factor : factors) factor = 1 / factor;
  for (size_t channel = 0; channel < shifts.size(); ++channel)
    shifts[channel] *= factors.empty() ? -1 : -factors[channel];
  if (!factors.empty())
    value = add(Mul{}, {value, graph.add_constant(Tensor::vector(factors), name + "_factors")}, "_smoothed");
  if (!shifts.empty())
    value = add(Add{}, {value, graph.add_constant(Tensor::vector(shifts), name + "_shifts")}, "_centred");

  const RowRounding& rounding = smoothing.rounding;
  const bool is_symmetric = rounding.above == rounding.below;
  Value* axes = graph.add_constant(Tensor::vector(std::vector{axis}));
  Value* top = add(ReduceMax{}, {is_symmetric ? add(Abs{}, {value}, "_sizes") : value, axes}, "_top");
  std::vector steps{add(Div{}, {top, number(rounding.above)}, "_step")};
  if (!is_symmetric)
    steps.push_back(add(Div{}, {add(ReduceMin{}, {value, axes}, "_bottom"), number(-rounding.below)}, "_step_below"));
  steps.push_back(number(rounding.least));
  Value* scales = add(Max{}, steps, "_scales");

  Value* one = number(1.0F);
  Value* zero_point = number(static_cast<uint8_t>(rounding.zero_point));
  Value* bytes = add(QuantizeLinear{}, {add(Div{}, {value, scales}, "_in_steps"), one, zero_point}, "_bytes");
  return {add(DequantizeLinear{}, {bytes, one, zero_point}, "_levels"), scales};
}

void round_attention(Graph& graph, const Multiplication& attention) {
  const auto round_operand = [&](const Node* product, size_t index, int64_t axis, const std::string& role) {
    Node& node = twin_of(graph, product);
    const std::string name = node.name + role;
    const ScaledRows rows = round_rows(graph, node.input(index), axis, {}, name, &node);
    graph.set_input(node, index, add_named(graph, Mul{}, {rows.levels, rows.scales}, name, &node).output());
  };
  round_operand(attention.scores, 0, -1, "_queries");
  round_operand(attention.scores, 1, -2, "_keys");
  round_operand(attention.node, 1, -1, "_values");
}

/// The layer's own node becomes the last of the new ones, so that its result stays the same value.
void round_layer(Graph& graph, Node& node, const ScaledRows& data, const RoundedWeights& rounded) {
  const std::string name = node.name;
  Value* placeholder = graph.add_constant(Tensor(DType::f32, rounded.levels.shape()));
  Node& product = add_named(graph, MatMul{}, {data.levels, placeholder}, name, &node);
  product.output()->name = name + "_sums";
  store_dequantized(graph, product, 1, rounded.levels, Tensor::vector(rounded.scales), 1, name + "_weights");
  Value* scaled = add_named(graph, Mul{}, {product.output(), data.scales}, name + "_rescaled", &node).output();
  turn_into(graph, node, Add{}, {scaled, graph.add_constant(Tensor::vector(rounded.bias), name + "_offsets")},
            name + "_offset");
}

}  // namespace

TokenWriter::TokenWriter(std::span<const Multiplication> layers, const Calibration& calibration)
    : calibration_(calibration) {
  std::map<const Value*, std::vector<const Multiplication*>> readers;
  for (const Multiplication& layer : layers)
    if (layer.is_int8_of(Multiplication::Kind::token_layer)) {
      readers[layer.data()].push_back(&layer);
      smoothings_[layer.data()] = {};
    }
  parallel_for(std::ssize(readers), calibration.threads(), [&](int64_t index) {
    const auto& [value, its_readers] = *std::next(readers.begin(), index);
    if (const TokenStatistics* statistics = calibration.tokens_of(value))
      smoothings_.at(value) = choose_smoothing(*statistics, its_readers);
  });
}

const RoundedWeights& TokenWriter::weights_of(const Multiplication& layer) {
  RoundedWeights& rounded = weights_[layer.node];
  if (rounded.levels) return rounded;
  const Smoothing& smoothing = smoothings_.at(layer.data());
  const auto divisor_of = [&](int64_t input) { return smoothing.divisors.empty() ? 1 : smoothing.divisors[input]; };
  const int64_t outputs = std::ssize(layer.map.bias);
  const Tensor smoothed(DType::f32, {layer.weights().size() / outputs, outputs});
  layer.for_each_window([&, from = layer.weights().elements<float>(), to = smoothed.elements<float>()](
                            int64_t index, int64_t output, int64_t input, int64_t) {
    to[input * outputs + output] = from[index] * divisor_of(input);
  });
  rounded = round_weights({.values = smoothed, .order = {1, 0}, .bias = layer.map.bias},
                          {.headroom = Headroom::for_tokens(), .input_divisors = smoothing.divisors},
                          calibration_.moments_of(layer), calibration_.threads());

  std::vector<double> of_centres(outputs);
  const int8_t* level = rounded.levels.elements<int8_t>().data();
  for (int64_t input = 0; input < std::ssize(smoothing.centres); ++input)
    for (const double centre = smoothing.centres[input] / divisor_of(input); double& sum : of_centres)
      sum += centre * *level++;
  for (int64_t output = 0; output < outputs; ++output)
    rounded.bias[output] += static_cast<float>(of_centres[output] * rounded.scales[output]);
  return rounded;
}

void TokenWriter::write(Graph& graph, std::span<const Multiplication> layers) {
  std::map<const Value*, ScaledRows> rounded;
  for (const Multiplication& layer : layers) {
    if (layer.is_int8_of(Multiplication::Kind::attention)) round_attention(graph, layer);
    if (!layer.is_int8_of(Multiplication::Kind::token_layer)) continue;
    Node& node = twin_of(graph, layer.node);
    ScaledRows& data = rounded[layer.data()];
    if (!data.levels)
      data = round_rows(graph, node.input(0), -1, smoothings_.at(layer.data()), node.name + "_data", &node);
    round_layer(graph, node, data, weights_of(layer));
  }
}

}  // namespace qfuse
