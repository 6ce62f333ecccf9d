#include "quantize/quantize.hpp"

#include <cmath>
#include <ranges>

#include "base/near_names.hpp"
#include "kernels/gemm.hpp"
#include "ops/control.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/shape.hpp"
#include "quantize/portable.hpp"
#include "quantize/prepare.hpp"
#include "quantize/settle.hpp"
#include "quantize/shares.hpp"
#include "quantize/streams.hpp"

namespace qfuse {
namespace {

constexpr int64_t enough_checked_samples = 16;

std::vector<std::string> notes_on(const Report& report, int64_t samples) {
  if (samples == 0) return {"The result was not checked against float: there were no samples."};
  std::vector<std::string> notes;
  if (const int64_t left_out = samples - report.calibration_samples - report.checked_samples; left_out > 0)
    notes.push_back(formatted("Left out {} of the {} samples, for NaN or infinities, or for being empty or all zeros.",
                              left_out, samples));
  if (report.checked_samples < enough_checked_samples)
    notes.push_back(formatted("The check is weak: it had only {} of the {} samples that it should have.",
                              report.checked_samples, enough_checked_samples));
  return notes;
}

void check_ranges(const Graph& graph, const NamedRanges& ranges) {
  if (ranges.empty()) return;
  std::vector<std::string> names;
  names.reserve(graph.value_count());
  for (int64_t id = 0; id < graph.value_count(); ++id) names.push_back(graph.value(id)->name);
  std::ranges::sort(names);
  for (const auto& [name, range] : ranges) {
    if (!std::ranges::binary_search(names, name))
      fail("a range is given for '{}', but no value has that name{}", name, suggest_near(name, names));
    require(std::isfinite(range.min) && std::isfinite(range.max) && range.min <= range.max,
            "the range of '{}' cannot be {} to {}", name, range.min, range.max);
  }
}

/// Preparing removes copies and paddings with zeros, so their ranges go to what they read, unless that has its own.
NamedRanges carried_over(const NamedRanges& ranges, const Graph& graph, const Graph& prepared) {
  NamedRanges carried = ranges;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!node.op.is<ops::Identity, ops::Cast, ops::Pad>() || prepared.value(node.output()->id)->producer) continue;
    if (auto given = carried.extract(node.output()->name)) carried.try_emplace(node.input(0)->name, given.mapped());
  }
  return carried;
}

/// Layers that the quantizer does not reach: those inside branches and loops, and those of unknown rank.
int64_t count_hidden_layers(const Graph& graph, bool is_inner = false) {
  int64_t count = 0;
  for (const Node& node : graph.nodes()) {
    const Node revealed{node.op.revealed(), {}, {}};
    if ((is_inner || node.op.is_deferred()) && multiplies(revealed)) ++count;
    for (const Graph* inner : ops::graphs_of(revealed.op)) count += count_hidden_layers(*inner, true);
  }
  return count;
}

constexpr std::string_view why_hidden = "inside a branch or a loop, or on an input whose rank only a run tells";

bool scales_some_tokens(const Selection& selection) {
  return std::ranges::any_of(selection.layers, [](const Multiplication& layer) {
    return layer.is_int8_of(Multiplication::Kind::token_layer) || layer.is_int8_of(Multiplication::Kind::attention);
  });
}

void require_some_int8(const Selection& selection, std::span<const Rounding> roundings, int64_t hidden_layers) {
  if (!roundings.empty() || !selection.tables.empty() || scales_some_tokens(selection) ||
      std::ranges::any_of(selection.layers, &Multiplication::keeps_data_float))
    return;
  require(!selection.layers.empty() || hidden_layers == 0, "nothing can run in INT8: all {} layers are {}",
          hidden_layers, why_hidden);
  require(!selection.layers.empty(),
          "nothing can run in INT8: the model has no convolution or matrix product, and other operators take the full "
          "mode and fixed ranges");
  fail("nothing can run in INT8: every layer stays float, such as {}, because {}", *selection.layers[0].node,
       selection.layers[0].why_float);
}

struct SpentSamples {
  int64_t seen = 0;
  SampleStream for_check;
};

SpentSamples calibrate(Calibration& calibration, SampleStream samples, QuantizeOptions& options) {
  if (options.calibration == Calibrator::none && !options.validate) return {0, std::move(samples)};
  Tally tally{"calibrating", samples.count, options.progress};
  std::optional<Sample> zeros;
  const auto add = [&](const Sample& sample) {
    tally.count(sample, [&] {
      if (is_all_zeros(sample))
        zeros = sample;
      else
        calibration.add(sample);
    });
  };
  SampleStream for_check;
  if (options.validate) {
    for_check = *std::move(options.validate);
    while (const std::optional<Sample> sample = samples.next()) add(*sample);
  } else {
    if (samples.count) tally.total = *samples.count - held_back_of(*samples.count);
    for_check = stream_of(hold_back(samples, add));
  }
  if (zeros && calibration.sample_count() == 0) calibration.add(*zeros);
  require(tally.seen == 0 || calibration.sample_count() > 0,
          "every calibration sample is empty, or brings NaN or an infinity to an INT8 layer");
  return {tally.seen, std::move(for_check)};
}

void require_all_ranges(std::span<const Rounding> roundings, const NamedRanges& given) {
  for (const Rounding& rounding : roundings)
    if (rounding.range && !given.contains(rounding.range->name))
      fail("there are no calibration samples{}",
           given.empty() ? "" : formatted(", and no range is given for '{}'", rounding.range->name));
}

void describe_ranges(std::span<const Multiplication> layers, std::span<const Rounding> roundings,
                     const Calibration& calibration, const ChannelScales& scales, Report& report) {
  std::map<const Value*, const Value*> range_of;
  for (const auto& [value, range, readers] : roundings)
    if (range) report.ranges[(range_of[value] = range)->name] = scales.widest_range_of(range);
  for (size_t index = 0; index < layers.size(); ++index) {
    LayerReport& layer = report.layers[index];
    const Value* data = layers[index].data();
    if (layer.is_int8 && range_of.contains(data)) layer.kept = scales.widest_range_of(range_of[data]);
    std::vector<float> sizes;
    const auto describe = [&](const auto* statistics) {
      if (statistics == nullptr) return;
      layer.seen = statistics->whole_range();
      sizes = statistics->magnitudes();
    };
    describe(calibration.histogram_of(data));
    describe(calibration.tokens_of(data));
    std::ranges::sort(sizes);
    if (sizes.size() > 1 && sizes[sizes.size() / 2] > 0) layer.channel_spread = sizes.back() / sizes[sizes.size() / 2];
  }
}

}  // namespace

Quantized quantize_graph(const Graph& graph, SampleStream samples, QuantizeOptions options) {
  require(options.tolerance > 0, "the tolerance must be above 0, not {}", options.tolerance);
  require(options.percentile > 50 && options.percentile <= 100,
          "the percentile must be above 50 and at most 100, not {}", options.percentile);
  check_ranges(graph, options.ranges);
  require(!options.portable || options.calibration != Calibrator::none,
          "a portable model needs calibrated ranges, so the calibration cannot be 'none'");
  Graph prepared = prepare(graph);
  if (options.portable) separate_activations(prepared);
  options.ranges = carried_over(options.ranges, graph, prepared);
  const Selection selection = select_by_recipe(graph, prepared, options);
  const std::vector<Rounding> roundings = place_roundings(prepared, selection, options);
  const int64_t hidden_layers = count_hidden_layers(prepared);
  require_some_int8(selection, roundings, hidden_layers);

  const ChannelLinks links(prepared, selection.layers, roundings, options);
  Calibration calibration(prepared, selection.layers, roundings, links, options, options.threads);
  const bool must_check = options.validate.has_value();
  const auto [calibrated, for_check] = calibrate(calibration, std::move(samples), options);
  require(calibrated > 0 || !options.ranges.empty() || !scales_some_tokens(selection),
          "there are no calibration samples");
  if (calibrated == 0) require_all_ranges(roundings, options.ranges);
  const ChannelScales scales(links, selection.layers, roundings, calibration);

  Guard guard(prepared, roundings, for_check, options);
  Settled settled =
      settle(prepared, selection, QdqWriter(prepared, selection.layers, roundings, scales, calibration, options), guard,
             options);
  require(guard.seen_count() > 0 || (calibrated == 0 && !must_check),
          "no sample is left to check the result on: give at least two, or validation data");

  Quantized result{std::move(settled.graph), {}, guard.examples().empty() ? Sample() : guard.examples()[0]};
  Report& report = result.report;
  report.calibration_samples = calibration.sample_count();
  report.checked_samples = guard.sample_count();
  report.outputs = std::move(settled.outputs);
  report.metric = settled.metric;
  report.is_past_default_limits = settled.is_past_default_limits;
  count_multiply_adds(settled.selection.layers, options.threads, result);
  for (size_t layer = 0; layer < settled.layer_errors.size(); ++layer)
    report.layers[layer].error = settled.layer_errors[layer];
  describe_ranges(selection.layers, settled.roundings, calibration, scales, report);
  report.notes = notes_on(report, calibrated + guard.seen_count());
  if (hidden_layers > 0)
    report.notes.push_back(formatted("Layers stay float where they are {}: {} of them.", why_hidden, hidden_layers));

  for (const std::string& name : options.ranges | std::views::keys)
    if (!report.ranges.contains(name))
      report.notes.push_back(formatted("The range given for '{}' is not used: nothing is rounded to it.", name));
  return result;
}

Graph apply_ranges(const Graph& graph, const std::set<std::string>& int8_nodes, const NamedRanges& ranges) {
  check_ranges(graph, ranges);

  const Graph prepared = prepare(graph);
  // The other tool used all levels. So do we, but for the large layers on a CPU where that takes half as long again:
  // those keep the least headroom that avoids it.
  const Headroom headroom{kernels::gemm_kernel(active_isa()).pairs_quads ? Headroom::small_layer : INT64_MAX, 30};
  const Recipe recipe{
      .calibration = Calibrator::none, .ranges = carried_over(ranges, graph, prepared), .headroom = headroom};
  const Selection selection = select_by_name(prepared, int8_nodes);
  const std::vector<Rounding> roundings = place_roundings(prepared, selection, recipe);
  const ChannelLinks none;
  const Calibration calibration(prepared, selection.layers, roundings, none, recipe, 0);
  const ChannelScales scales(none, selection.layers, roundings, calibration);
  return QdqWriter(prepared, selection.layers, roundings, scales, calibration, recipe).write(selection, roundings);
}

}  // namespace qfuse
