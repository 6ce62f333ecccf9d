#include "api/compare.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "api/data.hpp"
#include "api/value_pairs.hpp"
#include "base/float16.hpp"
#include "quantize/channel_scales.hpp"
#include "quantize/layers.hpp"

namespace qfuse {
namespace {

/// Float models that differ only in their order of summing agree better than this.
constexpr double rounding_db = 80;
/// What one well-behaved INT8 layer leaves. A fall down to here is to be expected.
constexpr double int8_db = 32;
constexpr double jump_db = 6;
constexpr int64_t most_jumps = 5;

/// A copy of a value with its channels last, as it would be had the quantizer not divided them.
Tensor undivided(const Tensor& value, const std::vector<float>& divisors) {
  Tensor copy = value.clone();
  if (!divisors.empty())
    for (size_t index = 0; float& element : copy.elements<float>()) element *= divisors[index++ % divisors.size()];
  return copy;
}

/// Fills in `layer` and `before_db`. Returns, for each, the worst of the compared values that are made from it.
std::vector<double> link_layers(const Graph& graph, std::span<const Value* const> values,
                                std::span<LayerDifference> layers) {
  std::vector<LayerDifference*> compared(graph.value_count());
  for (size_t i = 0; i < values.size(); ++i) compared[values[i]->id] = &layers[i];
  std::vector<double> before(graph.value_count(), INFINITY);
  std::vector<double> after(graph.value_count(), INFINITY);
  std::vector<const Node*> makers(graph.value_count());
  const auto through = [&](const Value* value, const std::vector<double>& beyond) {
    return compared[value->id] ? compared[value->id]->snr_db : beyond[value->id];
  };
  for (const Node& node : graph.nodes())
    for (const Value* output : node.outputs) {
      if (multiplies(node)) makers[output->id] = &node;
      for (const Value* input : node.inputs) {
        if (!input) continue;
        before[output->id] = std::min(before[output->id], through(input, before));
        if (!makers[output->id] && !compared[input->id]) makers[output->id] = makers[input->id];
      }
    }
  for (const Node& node : graph.nodes() | std::views::reverse)
    for (const Value* input : node.inputs)
      for (const Value* output : node.outputs)
        if (input) after[input->id] = std::min(after[input->id], through(output, after));

  std::vector<double> afters;
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t id = values[i]->id;
    layers[i].layer = makers[id] ? makers[id]->name : layers[i].node;
    layers[i].before_db = before[id];
    afters.push_back(graph.is_output(values[i]) ? -INFINITY : after[id]);
  }
  return afters;
}

void find_jumps(std::span<const double> after_db, Comparison& comparison) {
  std::vector<std::pair<double, size_t>> falls;
  for (size_t i = 0; i < after_db.size(); ++i) {
    const LayerDifference& layer = comparison.layers[i];
    // An error that the next values don't have, as in a gate that hardly varies, does no harm.
    const double fall = std::min(layer.before_db, int8_db) - std::max({layer.snr_db, after_db[i], -100.0});
    if (fall >= 1) falls.emplace_back(fall, i);
  }
  if (falls.empty()) return;
  const double telling = std::max(jump_db, std::ranges::max(falls).first / 2);
  const auto first = std::ranges::find_if(falls, [&](const auto& fall) { return fall.first >= telling; });
  if (first != falls.end()) comparison.first_jump = comparison.layers[first->second];
  std::ranges::sort(falls, std::greater{});
  for (const auto& [fall, i] : falls | std::views::take(most_jumps)) comparison.jumps.push_back(comparison.layers[i]);
}

std::unique_ptr<Program> compile_exposing(const Model& model, std::vector<Exposed> exposed) {
  CompileOptions options = to_compile_options(model.options());
  options.exposed = std::move(exposed);
  return std::make_unique<Program>(model.graph(), std::move(options));
}

}  // namespace

Comparer::Comparer(const Model& first, const Model& second) : first_(first), second_(second) {
  const std::vector<Port>& theirs = second.outputs();
  require(first.inputs().size() == second.inputs().size() && first.outputs().size() == theirs.size(),
          "the models do not pair up: one has {} inputs and {} outputs, the other {} and {}", first.inputs().size(),
          first.outputs().size(), second.inputs().size(), theirs.size());
  for (const Port& output : first.outputs()) {
    const auto namesake = std::ranges::find(theirs, output.name, &Port::name);
    partners_.push_back(namesake != theirs.end() ? namesake - theirs.begin() : partners_.size());
    comparison_.outputs.push_back({output.name});
  }
  output_noise_.resize(partners_.size());

  std::vector<Exposed> in_first;
  std::vector<Exposed> in_second;
  for (const auto& [value, twin] : pair_values(first.graph(), second.graph())) {
    const Divisors none{value->type.shape.size() > 3 ? 1 : -1};
    const Divisors ours = Divisors::load(first.graph(), *value).value_or(none);
    const Divisors others = Divisors::load(second.graph(), *twin).value_or(none);
    const int64_t channel_axis = (ours.values.empty() ? others : ours).axis;
    divisors_.emplace_back(ours.values, others.values);
    values_.push_back(value);
    in_first.push_back({value->id, channel_axis});
    in_second.push_back({twin->id, channel_axis});
    comparison_.layers.push_back({std::string(original_name(first.graph(), *value)), value->producer->name});
  }
  if (comparison_.layers.empty()) return;
  layer_noise_.resize(comparison_.layers.size());
  first_exposed_ = compile_exposing(first, std::move(in_first));
  second_exposed_ = compile_exposing(second, std::move(in_second));
}

void Comparer::add_outputs(Tensors first, Tensors second, int64_t samples) {
  for (size_t i = 0; i < first.size(); ++i) {
    OutputDifference& difference = comparison_.outputs[i];
    const Tensor& partner = second[partners_[i]];
    require(first[i].size() == partner.size(), "the output '{}' is {} in one model and {} in the other",
            difference.name, first[i], partner);
    const std::vector<float> reference = widened(first[i]).to_vector<float>();
    const std::vector<float> result = widened(partner).to_vector<float>();
    output_noise_[i].add(reference, result);
    for (size_t at = 0; at < result.size(); ++at)
      difference.max_difference = std::max<double>(difference.max_difference, std::abs(result[at] - reference[at]));
  }
  if (first.empty() || !ClassScores::fits(first[0], samples) || !ClassScores::fits(second[partners_[0]], samples))
    return;
  const ClassScores ours(first[0], comparison_.outputs[0].name, samples);
  const ClassScores theirs(second[partners_[0]], comparison_.outputs[0].name, samples);
  for (int64_t sample = 0; sample < samples; ++sample) agreed_ += ours.top(sample, 1) == theirs.top(sample, 1) ? 1 : 0;
  classified_ += samples;
}

void Comparer::add_layers(Tensors inputs) {
  if (!first_exposed_) return;
  std::vector<Tensor> references(layer_noise_.size());
  first_exposed_->run(first_.as_taken(inputs), {[&](int64_t index, const Tensor& value) {
                        references[index] = undivided(value, divisors_[index].first);
                      }});
  second_exposed_->run(second_.as_taken(inputs), {[&](int64_t index, const Tensor& value) {
                         if (references[index] && references[index].shape() == value.shape())
                           layer_noise_[index].add(references[index].elements<float>(),
                                                   undivided(value, divisors_[index].second).elements<float>());
                       }});
}

Comparison Comparer::result() const {
  Comparison result = comparison_;
  for (size_t i = 0; i < output_noise_.size(); ++i) result.outputs[i].snr_db = output_noise_[i].decibels();
  for (size_t i = 0; i < layer_noise_.size(); ++i) result.layers[i].snr_db = layer_noise_[i].decibels();
  find_jumps(link_layers(first_.graph(), values_, result.layers), result);
  const auto first = std::ranges::find_if(result.layers, [](const auto& layer) { return layer.snr_db < rounding_db; });
  if (first != result.layers.end()) result.first_difference = *first;
  if (classified_ > 0) result.top1_agreement = static_cast<double>(agreed_) / static_cast<double>(classified_);
  return result;
}

}  // namespace qfuse
