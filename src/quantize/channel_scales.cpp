#include "quantize/channel_scales.hpp"

#include <cmath>
#include <iterator>
#include <sstream>

#include "base/thread_pool.hpp"
#include "quantize/channel_noise.hpp"

namespace qfuse {
namespace {

std::string key_of(const Value& divided) { return "qfuse.divisors." + divided.name; }

/// Rounded up to two digits, which keeps the file's metadata short.
float short_number(double number) {
  const double unit = std::pow(10, std::floor(std::log10(number)) - 1);
  return static_cast<float>(std::ceil(number / unit - 1e-3) * unit);
}

/// A value whose range some rounding uses.
struct Ranged {
  const Value* value = nullptr;
  std::vector<const Multiplication*> layers{};
  bool has_other_readers = false;
  std::vector<double> importance{};
  std::vector<double> widths{};
  RealRange range{};
};

std::vector<Ranged> find_ranged(const ChannelLinks& links, std::span<const Multiplication> layers,
                                std::span<const Rounding> roundings, const Calibration& calibration) {
  std::map<const Node*, const Multiplication*> layer_of;
  std::map<int64_t, Ranged> by_id;
  for (const Multiplication& layer : layers) {
    if (!layer.is_int8_layer()) continue;
    layer_of[layer.node] = &layer;
    // It needs a range of its own if the layer whose range it shares goes back to float.
    if (calibration.histogram_of(layer.data())) by_id[layer.data()->id].value = layer.data();
  }
  for (const auto& [value, range, readers] : roundings) {
    if (range == nullptr) continue;
    Ranged& ranged = by_id[range->id];
    ranged.value = range;
    const std::optional<int64_t> axis = links.axis_of(range);
    const bool has_its_channels =
        axis && links.axis_of(value) == axis && value->type.shape[*axis] == range->type.shape[*axis];
    for (const Node* reader : readers)
      if (const auto layer = layer_of.find(reader);
          has_its_channels && layer != layer_of.end() && layer->second->map.channel_axis == axis)
        ranged.layers.push_back(layer->second);
      else
        ranged.has_other_readers = true;
  }
  std::vector<Ranged> all;
  all.reserve(by_id.size());
  for (auto& [id, ranged] : by_id) all.push_back(std::move(ranged));
  return all;
}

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

ChannelScales::ChannelScales(const ChannelLinks& links, std::span<const Multiplication> layers,
                             std::span<const Rounding> roundings, const Calibration& calibration)
    : links_(links), divisors_(links.group_count()) {
  divisors_[ChannelLinks::fixed] = 1;
  std::vector<Ranged> all = find_ranged(links, layers, roundings, calibration);
  const auto for_each = [&](const auto& work) {
    parallel_for(std::ssize(all), calibration.threads(), [&](int64_t index) { work(all[index]); });
  };
  for_each([&](Ranged& ranged) {
    const Histogram* histogram = calibration.histogram_of(ranged.value);
    if (histogram == nullptr || histogram->channels() == 1) return;
    const ChannelNoise noise(*histogram, ranged.layers, ranged.has_other_readers);
    ranged.importance = noise.importance();
    if (!ranged.layers.empty() || ranged.has_other_readers) ranged.widths = noise.best_widths();
  });
  // A concat comes before its parts, which can then follow it.
  std::ranges::stable_sort(all, std::greater{}, [](const Ranged& ranged) { return ranged.widths.size(); });
  for (const Ranged& ranged : all) make_room(ranged.value, ranged.widths);
  for_each([&](Ranged& ranged) {
    const std::vector<float> divisors = divisors_of(ranged.value);
    ranged.range = calibration.range_of(ranged.value, divisors, ranged.importance);
  });
  for (const Ranged& ranged : all) ranges_[ranged.value] = ranged.range;
}

void ChannelScales::make_room(const Value* value, std::span<const double> widths) {
  const Tensor linked = links_.groups_of(value);
  if (!linked || widths.empty() || std::ranges::max(widths) == 0) return;
  const std::span<const int64_t> groups = linked.elements<int64_t>();
  double widest_fixed = 0;
  double logarithms = 0;
  double known = 0;
  for (size_t channel = 0; channel < groups.size(); ++channel) {
    if (groups[channel] == ChannelLinks::fixed) widest_fixed = std::max(widest_fixed, widths[channel]);
    if (divisors_[groups[channel]] == 0) continue;
    logarithms += std::log(widths[channel] / divisors_[groups[channel]]);
    ++known;
  }
  const double shared = std::max(widest_fixed, known > 0 ? std::exp(logarithms / known) : std::ranges::max(widths));
  for (size_t channel = 0; channel < groups.size(); ++channel)
    divisors_[groups[channel]] = std::max(divisors_[groups[channel]], short_number(widths[channel] / shared));
}

std::vector<float> ChannelScales::divisors_of(const Value* value) const {
  std::vector<float> divisors;
  if (const Tensor groups = links_.groups_of(value))
    for (const int64_t group : groups.elements<int64_t>())
      divisors.push_back(divisors_[group] > 0 ? divisors_[group] : 1);
  if (std::ranges::count(divisors, 1.0F) == std::ssize(divisors)) divisors.clear();
  return divisors;
}

std::optional<RealRange> ChannelScales::range_of(const Value* value) const {
  const auto entry = ranges_.find(value);
  return entry == ranges_.end() ? std::nullopt : std::optional(entry->second);
}

RealRange ChannelScales::widest_range_of(const Value* value) const {
  const std::vector<float> divisors = divisors_of(value);
  const float widest = divisors.empty() ? 1 : std::ranges::max(divisors);
  return {ranges_.at(value).min * widest, ranges_.at(value).max * widest};
}

}  // namespace qfuse
