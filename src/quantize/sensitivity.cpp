#include "quantize/sensitivity.hpp"

#include <cmath>
#include <ranges>

#include "quantize/padding.hpp"
#include "quantize/stretches.hpp"

namespace qfuse {
namespace {

/// In the units of `Cost`.
constexpr double budget = 1e12;
constexpr double fewest_samples = 4;

/// By value id: the last INT8 layer on the way to it.
std::vector<const Node*> find_makers(const Graph& graph, const Selection& selection) {
  std::map<const Node*, int64_t> rank{{nullptr, -1}};
  for (const Multiplication& layer : selection.layers)
    if (layer.is_int8()) rank[layer.node] = &layer - selection.layers.data();
  std::vector<const Node*> makers(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const Node* maker = rank.contains(&node) ? &node : nullptr;
    for (const Value* input : node.inputs)
      if (input && rank[makers[input->id]] > rank[maker]) maker = makers[input->id];
    for (const Value* output : node.outputs) makers[output->id] = maker;
  }
  return makers;
}

/// The roundings that a layer answers for: those that it reads, and those of its result that no layer reads.
std::vector<Rounding> roundings_of(const Node* layer, std::span<const Rounding> roundings,
                                   std::span<const Node* const> makers) {
  const auto is_layer = [](const Node* reader) { return multiplies(*reader); };
  std::vector<Rounding> own;
  for (const Rounding& rounding : roundings)
    if (std::ranges::any_of(rounding.readers, is_layer) ? std::ranges::count(rounding.readers, layer) > 0
                                                        : makers[rounding.value->id] == layer)
      std::erase_if(own.emplace_back(rounding).readers,
                    [&](const Node* reader) { return reader != layer && is_layer(reader); });
  return own;
}

/// Runs the float graph with one changed stretch. The others are compiled once, and those before it run once, so a
/// trial costs half a run and little compiling.
class Trials {
 public:
  Trials(const Graph& prepared, const Graph& floats, const std::set<const Node*>& cuts, std::span<const Sample> samples,
         int threads)
      : prepared_(prepared),
        padding_(prepared),
        stretches_(cut_before(floats, cuts)),
        probes_(find_probes(prepared, floats)),
        shown_(stretches_.size()),
        threads_(threads) {
    for (size_t probe = 0; probe < probes_.size(); ++probe)
      shown_[stretch_of(probes_[probe].value.value)].push_back(probe);
    for (size_t stretch = 0; stretch < stretches_.size(); ++stretch)
      programs_.push_back(compile(floats, probes_, stretch));
    for (const Sample& sample : samples) {
      Run& run = runs_.emplace_back(&sample, Values{}, std::vector<Tensor>(probes_.size()));
      for (size_t index = 0; index < sample.size(); ++index) run.values[floats.inputs()[index]->id] = sample[index];
      finish(run, programs_[0], [&](size_t probe, const Tensor& value) { run.expected[probe] = value.clone(); });
    }
  }

  /// `changed` differs from the float graph around `layer`. Layers must come in the graph's order.
  Sensitivity measure(const Graph& changed, const Node& layer) {
    for (const size_t stretch = stretch_of(layer.output()->id); current_ < stretch; ++current_)
      for (Run& run : runs_) programs_[current_].run(run.values, {});
    const StretchProgram first = compile(changed, find_probes(prepared_, changed), current_);
    Sensitivity deviations(probes_.begin(), probes_.end());
    for (const Run& run : runs_)
      finish(run, first, [&](size_t probe, const Tensor& value) { deviations[probe].add(run.expected[probe], value); });
    return deviations;
  }

 private:
  struct Run {
    const Sample* sample;
    /// What the current stretch starts from.
    Values values;
    std::vector<Tensor> expected;
  };

  size_t stretch_of(int64_t id) const {
    return std::ranges::find_if(stretches_, [&](const Stretch& stretch) { return stretch.made.contains(id); }) -
           stretches_.begin();
  }

  StretchProgram compile(const Graph& graph, const std::vector<Probe>& probes, size_t stretch) const {
    std::vector<Exposed> exposed;
    for (const size_t probe : shown_[stretch]) exposed.push_back(probes[probe].value);
    return {graph, stretches_[stretch], std::move(exposed), threads_};
  }

  void finish(const Run& run, const StretchProgram& first,
              const std::function<void(size_t, const Tensor&)>& observe) const {
    Values values = run.values;
    for (size_t stretch = current_; stretch < stretches_.size(); ++stretch)
      (stretch == current_ ? first : programs_[stretch])
          .run(values, {.observe = [&](int64_t index, const Tensor& value) {
                 observe(shown_[stretch][index], padding_.real_part(value, *run.sample));
               }});
  }

  const Graph& prepared_;
  Padding padding_;
  std::vector<Stretch> stretches_;
  std::vector<Probe> probes_;
  /// For each stretch, the probes that it makes.
  std::vector<std::vector<size_t>> shown_;
  int threads_;
  std::vector<StretchProgram> programs_;
  std::vector<Run> runs_;
  size_t current_ = 0;
};

}  // namespace

std::vector<Sensitivity> measure_layers(const Graph& prepared, const Selection& selection,
                                        std::span<const Rounding> roundings, QdqWriter& writer,
                                        std::span<const Sample> samples, const QuantizeOptions& options) {
  const std::vector<Multiplication>& layers = selection.layers;
  const auto count = static_cast<double>(layers.size());
  double one_run = 0;
  for (const Cost& cost : costs_of(prepared, layers, samples[0])) one_run += cost.in_float;
  const double affordable = std::max(budget / (count * one_run / 2), fewest_samples);
  samples = samples.first(static_cast<size_t>(std::min(affordable, static_cast<double>(samples.size()))));

  std::set<const Node*> cuts;
  const auto spacing = static_cast<size_t>(std::max(std::sqrt(count), 4.0));
  // Attention stays whole, with the three layers before it.
  const auto leads_to_attention = [&](size_t index) {
    return std::ranges::any_of(std::span(layers).subspan(index) | std::views::take(3), &Multiplication::scores);
  };
  for (size_t index = spacing; index < layers.size(); index += spacing) {
    while (leads_to_attention(index)) ++index;
    if (index < layers.size()) cuts.insert(&twin_of(writer.float_graph(), layers[index].node));
  }
  Trials trials(prepared, writer.float_graph(), cuts, samples, options.threads);
  const std::vector<const Node*> makers = find_makers(prepared, selection);
  std::vector<Sensitivity> sensitivities;
  for (const Multiplication& layer : layers) {
    Sensitivity& sensitivity = sensitivities.emplace_back();
    if (layer.is_int8())
      sensitivity = trials.measure(writer.write({{layer}}, roundings_of(layer.node, roundings, makers)), *layer.node);
    if (options.progress) options.progress("measuring layers", std::ssize(sensitivities), std::ssize(layers));
  }
  return sensitivities;
}

}  // namespace qfuse
