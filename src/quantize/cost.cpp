#include "quantize/cost.hpp"

namespace qfuse {
namespace {

constexpr int64_t usual_size = 224;

struct Prices {
  double dense;
  double depthwise;
  /// For each element that is read or written.
  double element;
};
constexpr Prices int8_prices{1, 6, 8};
constexpr Prices float_prices{3, 8, 28};

}  // namespace

Cost cost_of(const Multiplication& layer, const Sample& sample) {
  const auto number_for = [&](const Dim& formula) {
    const Dim size = formula.substitute([&](const Symbol& symbol) {
      return Dim(!sample.empty() ? sample[symbol.input].shape()[symbol.axis] : symbol.axis == 0 ? 1 : usual_size);
    });
    return size.is_constant() ? static_cast<double>(std::max<int64_t>(size.value(), 1)) : 1;
  };
  const auto guessed = [](Type type) {
    std::ranges::replace_if(type.shape, std::not_fn(&Dim::has_formula), usual_size);
    return type;
  };
  const Node& node = *layer.node;
  double elements = 0;
  for (const Value* value : {node.input(0), node.input(1), node.output()})
    elements += number_for(product(guessed(value->type).shape));
  const double multiply_adds = number_for(node.op.multiply_adds(node.operands(), guessed(node.output()->type)));
  const auto at = [&](const Prices& prices) {
    return multiply_adds * (layer.is_depthwise() ? prices.depthwise : prices.dense) + elements * prices.element;
  };
  return {multiply_adds, at(int8_prices), at(float_prices)};
}

}  // namespace qfuse
