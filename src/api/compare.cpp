#include "api/compare.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "api/data.hpp"
#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "ops/quantization.hpp"
#include "quantize/channel_scales.hpp"

namespace qfuse {
namespace {

/// Float models that differ only in their order of summing agree better than this.
constexpr double rounding_db = 80;

/// Values that are in memory anyway, so that exposing them leaves the fusions alone.
bool is_between_layers(const Value* value) {
  return std::ranges::any_of(value->readers, [](const Node* reader) {
    return reader->op.is<ops::QuantizeLinear, ops::Conv, ops::Gemm, ops::MatMul>();
  });
}

/// The named float32 values that depend on the inputs, in the order in which they are computed.
std::vector<const Value*> activations(const Graph& graph) {
  std::vector<bool> varies(graph.value_count());
  for (const Value* input : graph.inputs()) varies[input->id] = true;
  std::vector<const Value*> values;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.inputs, [&](const Value* input) { return input && varies[input->id]; })) continue;
    for (const Value* output : node.outputs) {
      varies[output->id] = true;
      if (output->type.dtype == DType::f32 && !output->name.empty()) values.push_back(output);
    }
  }
  return values;
}

std::string_view original_name(const Graph& graph, const Value& value) {
  std::string_view name = value.name;
  if (name.ends_with(divided_suffix) && Divisors::load(graph, value)) name.remove_suffix(divided_suffix.size());
  return name;
}

/// A copy of a value with its channels last, as it would be had the quantizer not divided them.
Tensor undivided(const Tensor& value, const std::vector<float>& divisors) {
  Tensor copy = value.clone();
  if (!divisors.empty())
    for (size_t index = 0; float& element : copy.elements<float>()) element *= divisors[index++ % divisors.size()];
  return copy;
}

std::vector<std::pair<const Value*, const Value*>> common_layers(const Graph& first, const Graph& second) {
  std::map<std::string_view, const Value*> by_name;
  for (const Value* value : activations(second)) by_name.emplace(original_name(second, *value), value);
  std::vector<std::pair<const Value*, const Value*>> pairs;
  for (const Value* value : activations(first)) {
    const auto twin = by_name.extract(original_name(first, *value));
    if (twin && (is_between_layers(value) || is_between_layers(twin.mapped())) &&
        std::ranges::equal(value->type.shape, twin.mapped()->type.shape, std::not_fn(never_equal)))
      pairs.emplace_back(value, twin.mapped());
  }
  return pairs;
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
  for (const auto& [value, twin] : common_layers(first.graph(), second.graph())) {
    const Divisors none{value->type.shape.size() > 3 ? 1 : -1};
    const Divisors ours = Divisors::load(first.graph(), *value).value_or(none);
    const Divisors others = Divisors::load(second.graph(), *twin).value_or(none);
    const int64_t channel_axis = (ours.values.empty() ? others : ours).axis;
    divisors_.emplace_back(ours.values, others.values);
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
    const std::vector<float> reference = first[i].to_vector<float>();
    const std::vector<float> result = partner.to_vector<float>();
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
  for (size_t i = 0; i < layer_noise_.size(); ++i) {
    result.layers[i].snr_db = layer_noise_[i].decibels();
    if (!result.first_difference && result.layers[i].snr_db < rounding_db) result.first_difference = result.layers[i];
  }
  if (classified_ > 0) result.top1_agreement = static_cast<double>(agreed_) / static_cast<double>(classified_);
  return result;
}

}  // namespace qfuse
