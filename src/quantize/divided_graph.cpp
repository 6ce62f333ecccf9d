#include "quantize/divided_graph.hpp"

#include "ops/elementwise.hpp"

namespace qfuse {
namespace {

float at(const std::vector<float>& divisors, int64_t channel) { return divisors.empty() ? 1 : divisors[channel]; }

std::vector<float> quotients(const std::vector<float>& above, const std::vector<float>& below) {
  std::vector<float> result(std::max(above.size(), below.size()));
  for (int64_t channel = 0; float& quotient : result) {
    quotient = at(above, channel) / at(below, channel);
    ++channel;
  }
  return result;
}

}  // namespace

DividedGraph::DividedGraph(const Graph& prepared, std::span<const Multiplication> layers, const ChannelScales& scales)
    : scales_(scales), graph_(prepared.clone()) {
  for (const Multiplication& layer : layers)
    if (layer.has_plain_weights()) rescale_layer(layer);
  for (int64_t id = 0; id < prepared.value_count(); ++id) divide(prepared.value(id));
}

int64_t DividedGraph::id_of(const Value* value) const {
  const auto entry = behind_factor_.find(value);
  return entry == behind_factor_.end() ? value->id : entry->second;
}

void DividedGraph::divide(const Value* value) {
  using enum ChannelLinks::Source;
  const ChannelLinks& links = scales_.links();
  const std::optional<ChannelLinks::Source> source = links.source_of(value);
  if (source == gate) rescale_gate(*value->producer);
  if (source == own_factors) rescale_factors(*value->producer);
  const std::vector<float> divisors = scales_.divisors_of(value);
  if (divisors.empty()) return;
  Value* twin = graph_.value(value->id);
  const std::string name = twin->name + std::string(divided_suffix);
  if (source == new_factors) {
    const Tensor factors = Tensor::of(links.groups_of(value).shape(), quotients({}, divisors));
    behind_factor_[value] = insert_arithmetic(graph_, ops::Mul{}, twin, factors, name)->id;
    return;
  }
  twin->name = name;
  if (const std::optional<int64_t> axis = links.axis_of(value); axis && scales_.range_of(value))
    Divisors{*axis, divisors}.store(graph_, *twin);
}

void DividedGraph::rescale_gate(const Node& product) {
  const size_t index = gate_index(product);
  const Value* gated = product.input(1 - index);
  const std::vector<float> before = scales_.divisors_of(gated);
  const std::vector<float> after = scales_.divisors_of(product.output());
  if (before == after) return;
  Node& twin = twin_of(graph_, &product);
  const std::string name = product.name + "_gate";
  const Shape shape = scales_.links().groups_of(before.empty() ? product.output() : gated).shape();
  Value* factors = graph_.add_constant(Tensor::of(shape, quotients(before, after)), name + "_factors");
  graph_.set_input(twin, index, add_named(graph_, ops::Mul{}, {twin.input(index), factors}, name, &twin).output());
}

void DividedGraph::rescale_factors(const Node& product) {
  std::vector<float> factors = quotients(scales_.divisors_of(product.input(0)), scales_.divisors_of(product.output()));
  if (factors.empty()) return;
  const Value* old = product.input(1);
  std::ranges::transform(factors, old->constant.elements<float>(), factors.begin(), std::multiplies{});
  graph_.set_input(twin_of(graph_, &product), 1,
                   graph_.add_constant(Tensor::of(old->constant.shape(), factors), old->name));
}

void DividedGraph::rescale_layer(const Multiplication& layer) {
  const std::vector<float> inputs = scales_.divisors_of(layer.data());
  const std::vector<float> outputs = scales_.divisors_of(layer.node->output());
  if (inputs.empty() && outputs.empty()) return;
  const Tensor weights = layer.weights().clone();
  layer.for_each_window(
      [&, all = weights.elements<float>()](int64_t first, int64_t output, int64_t input, int64_t taps) {
        const float factor = at(inputs, input) / at(outputs, output);
        for (float& weight : all.subspan(first, taps)) weight *= factor;
      });
  Node& node = twin_of(graph_, layer.node);
  graph_.set_input(node, 1, graph_.add_constant(weights, node.input(1)->name));
  if (node.input(2))
    graph_.set_input(node, 2,
                     graph_.add_constant(Tensor::vector(quotients(layer.map.bias, outputs)), node.input(2)->name));
}

}  // namespace qfuse
