#include "quantize/settle.hpp"

#include <cmath>

#include "quantize/fallback.hpp"

namespace qfuse {
namespace {

constexpr double accepted_metric_loss = 0.01;
/// 6 dB within the limits.
constexpr double comfortable_load = 0.25;

/// Says what speaks against the graph, if anything.
std::optional<std::string> objection_to(Settled& settled, const QuantizeOptions& options) {
  if (std::optional<MetricScores>& metric = settled.metric) {
    metric->int8_score = options.metric(settled.graph);
    if (metric->int8_score >= metric->limit) return std::nullopt;
    return formatted("the metric is {:.6g}, and needs {:.6g}", metric->int8_score, metric->limit);
  }
  if (settled.outputs.empty() || std::isinf(options.tolerance)) return std::nullopt;
  return excess_of(std::ranges::max(settled.outputs, {}, load_of));
}

double lowest_score(double float_score, double tolerance) {
  return std::isinf(tolerance) ? -tolerance : float_score - accepted_metric_loss * tolerance * std::abs(float_score);
}

}  // namespace

Settled settle(const Graph& prepared, Selection selection, QdqWriter writer, Guard& guard,
               const QuantizeOptions& options) {
  Settled settled{{}, std::move(selection)};
  if (options.metric) {
    const double score = options.metric(prepared);
    settled.metric = {.float_score = score, .limit = lowest_score(score, options.tolerance)};
  }
  std::vector<Deviation> deviations;
  const auto try_selection = [&] {
    settled.roundings = place_roundings(prepared, settled.selection, options);
    std::erase_if(settled.roundings, [&](const Rounding& rounding) { return !writer.can_write(rounding); });
    settled.graph = writer.write(settled.selection, settled.roundings);
    deviations = guard.measure(settled.graph);
    settled.outputs = guard.errors(deviations);
    std::optional<std::string> objection = objection_to(settled, options);
    settled.is_past_default_limits =
        settled.metric
            ? settled.metric->int8_score < lowest_score(settled.metric->float_score, 1)
            : std::ranges::any_of(
                  deviations, [](const Deviation& deviation) { return load_of(deviation.error({}, 1)) > 1; });
    return objection;
  };
  std::optional<std::string> objection = try_selection();
  if (std::isfinite(options.tolerance) && std::ranges::any_of(settled.outputs, [](const OutputError& error) {
        return load_of(error) > comfortable_load;
      })) {
    writer.spend_headroom();
    objection = try_selection();
  }
  const auto require_layers = [&](bool has_some) {
    if (objection && !has_some)
      fail(
          "the INT8 model is too far from float: {}. No choice of layers to keep in float helps; raise the tolerance "
          "to accept it",
          *objection);
  };
  const auto has_int8 = [&] { return std::ranges::any_of(settled.selection.layers, &Multiplication::is_int8); };
  const bool can_measure = !settled.outputs.empty() && has_int8();
  require_layers(can_measure);
  if (!can_measure || (std::isinf(options.tolerance) && !options.measures_layers)) return settled;

  Fallback fallback(settled.selection,
                    measure_layers(prepared, settled.selection, settled.roundings, writer, guard.examples(), options),
                    costs_of(prepared, settled.selection.layers, guard.examples()[0]));
  settled.layer_errors = fallback.errors();
  if (std::isinf(options.tolerance)) return settled;

  fallback.observe(deviations, options.tolerance);
  const auto try_again = [&] {
    objection = try_selection();
    fallback.observe(deviations, options.tolerance);
  };
  const auto satisfy = [&] {
    for (; objection; try_again()) {
      options.metric ? fallback.halve_noise() : fallback.meet_limits();
      require_layers(has_int8());
    }
  };
  satisfy();
  const bool has_undone = !options.metric && fallback.undo_excess();
  if (fallback.take_bargains() || has_undone) try_again();
  satisfy();
  return settled;
}

}  // namespace qfuse
