#include "quantize/cost.hpp"

#include "graph/copying.hpp"

namespace qfuse {
namespace {

constexpr int64_t usual_size = 224;

struct Prices {
  double dense;
  double depthwise;
  /// For each element that is read or written.
  double element;
  /// These come from further away, and make the file larger too.
  double weight;
};
constexpr Prices int8_prices{1, 6, 8, 20};
constexpr Prices float_prices{5, 8, 28, 80};
/// A group of fewer outputs takes as long as one of this many.
constexpr double narrowest_panel = 16;
/// Attention multiplies 16-bit words.
constexpr double word_price = 2.5;
/// A float table takes no more time, but makes the file larger.
constexpr double table_price = 8;

/// `node` is the layer's, or a copy of it with other sizes.
Cost cost_of(const Multiplication& layer, const Node& node) {
  const auto number_for = [&](const Dim& formula) {
    const Dim size = formula.substitute([](const Symbol& symbol) { return Dim(symbol.axis == 0 ? 1 : usual_size); });
    return size.is_constant() ? static_cast<double>(std::max<int64_t>(size.value(), 1)) : 1;
  };
  const auto guessed = [](Type type) {
    std::ranges::replace_if(type.shape, std::not_fn(&Dim::has_formula), usual_size);
    return type;
  };

  const auto size_of = [&](const Value* value) { return number_for(product(guessed(value->type).shape)); };
  const double multiply_adds = number_for(node.op.multiply_adds(node.operands(), guessed(node.output()->type)));
  if (layer.kind == Multiplication::Kind::table) return {0, 0, size_of(node.input(0)) * table_price};
  if (const double both = 2 * multiply_adds; layer.kind == Multiplication::Kind::attention)
    return {both, both * word_price, both * float_prices.dense};
  const auto group = static_cast<double>(layer.map.bias.size()) / static_cast<double>(layer.map.groups);
  const double idle = layer.map.groups > 1 ? std::max(narrowest_panel / group, 1.0) : 1;
  const auto at = [&](const Prices& prices) {
    return multiply_adds * (layer.is_depthwise() ? prices.depthwise : prices.dense * idle) +
           (size_of(node.input(0)) + size_of(node.output())) * prices.element + size_of(node.input(1)) * prices.weight;
  };
  return {multiply_adds, at(int8_prices), at(float_prices)};
}

}  // namespace

Cost usual_cost_of(const Multiplication& layer) { return cost_of(layer, *layer.node); }

std::vector<Cost> costs_of(const Graph& graph, std::span<const Multiplication> layers, const Sample& sample) {
  std::vector<Fact> inputs;
  for (const Tensor& input : sample) inputs.push_back({type_of(input)});
  const Graph sized = with_inputs(graph, inputs);
  std::vector<Cost> costs;
  for (auto copy = sized.nodes().begin(); const Node& node : graph.nodes()) {
    if (costs.size() < layers.size() && layers[costs.size()].node == &node)
      costs.push_back(cost_of(layers[costs.size()], *copy));
    ++copy;
  }
  return costs;
}

}  // namespace qfuse
