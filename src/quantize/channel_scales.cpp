#include "quantize/channel_scales.hpp"

#include <cmath>
#include <iterator>
#include <sstream>

#include "ops/elementwise.hpp"
#include "ops/pool.hpp"

namespace qfuse {
namespace {

/// A channel that is seldom active adds little noise, and may be far larger on other data than calibration saw.
constexpr int64_t min_active_values = 10'000;
constexpr float smallest_ratio = 1.0F / 32;

/// f(a * x) = a * f(x) for a > 0, in each channel on its own.
bool passes_scales(const Node& node, int64_t channel_axis) {
  using namespace ops;
  return node.op.is<Relu, LeakyRelu>() || (channel_axis == 1 && node.op.is<MaxPool, AveragePool, GlobalAveragePool>());
}

std::string key_of(const Value& divided) { return "qfuse.divisors." + divided.name; }

}  // namespace

void Divisors::store(Graph& graph, const Value& divided) const {
  graph.metadata[key_of(divided)] = formatted("{} {}", axis, join(values, " "));
}

std::optional<Divisors> Divisors::load(const Graph& graph, const Value& divided) {
  const auto entry = graph.metadata.find(key_of(divided));
  if (entry == graph.metadata.end()) return std::nullopt;
  std::istringstream text(entry->second);
  Divisors divisors;
  text >> divisors.axis;
  divisors.values.assign(std::istream_iterator<float>(text), {});
  const bool fits = divisors.axis >= 0 && divisors.axis < divided.type.rank() &&
                    divided.type.shape[divisors.axis] == std::ssize(divisors.values);
  return fits ? std::optional(divisors) : std::nullopt;
}

std::vector<float> ScalableValue::choose_divisors(const Histogram& histogram) const {
  std::vector<float> divisors = histogram.magnitudes();
  const float largest = std::ranges::max(divisors);
  for (int64_t channel = 0; float& divisor : divisors) {
    const float ratio =
        histogram.active_count(channel++) < min_active_values ? 1 : std::max(divisor / largest, smallest_ratio);
    // What the activations gain, weights that share a scale across channels lose. The square root splits the
    // difference.
    divisor = only_depthwise_readers ? ratio : std::sqrt(ratio);
  }
  if (std::ranges::min(divisors) == 1) return {};
  return divisors;
}

ScalableValues find_scalable_values(const Graph& graph, std::span<const Multiplication> layers,
                                    std::span<const Rounding> roundings, const Recipe& recipe) {
  if (recipe.calibration != Calibrator::mse || recipe.granularity != Granularity::channel) return {};
  std::map<const Value*, const Value*> range_of;
  for (const Rounding& rounding : roundings) range_of[rounding.value] = rounding.range;
  std::map<const Node*, const Multiplication*> int8_layers;
  for (const Multiplication& layer : layers)
    if (layer.is_int8_layer()) int8_layers[layer.node] = &layer;

  ScalableValues scalable;
  for (const auto& [node, layer] : int8_layers) {
    const int64_t axis = layer->map.channel_axis;
    const Value* value = node->output();
    while (!graph.is_output(value) && !range_of.contains(value) && value->readers.size() == 1 &&
           passes_scales(*value->readers[0], axis))
      value = value->readers[0]->output();
    const auto all_readers = [&](const auto& test) {
      return std::ranges::all_of(value->readers, [&](const Node* reader) {
        return int8_layers.contains(reader) && test(*int8_layers.at(reader));
      });
    };
    const bool has_own_range =
        range_of.contains(value) && range_of[value] == value && !recipe.ranges.contains(value->name);
    if (has_own_range && !graph.is_output(value) &&
        all_readers([&](const Multiplication& reader) { return reader.map.channel_axis == axis; }))
      scalable[value] = {layer, all_readers([](const Multiplication& reader) { return reader.is_depthwise(); })};
  }
  return scalable;
}

}  // namespace qfuse
