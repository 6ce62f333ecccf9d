#include "quantize/settle.hpp"

#include <cmath>

#include "quantize/fallback.hpp"

namespace qfuse {
namespace {

constexpr double accepted_metric_loss = 0.01;
/// 6 dB within the limits.
constexpr double comfortable_load = 0.25;
constexpr double least_share_with_ranges = 0.1;

double lowest_score(double float_score, double tolerance) {
  return std::isinf(tolerance) ? -tolerance : float_score - accepted_metric_loss * tolerance * std::abs(float_score);
}

class Search {
 public:
  Search(const Graph& prepared, Selection selection, QdqWriter& writer, Guard& guard, const QuantizeOptions& options)
      : prepared_(prepared), writer_(writer), guard_(guard), options_(options), result_{{}, std::move(selection)} {}

  Settled run() && {
    if (options_.metric) {
      const double score = options_.metric(prepared_);
      result_.metric = {.float_score = score, .limit = lowest_score(score, options_.tolerance)};
    }
    const bool may_change = std::isfinite(options_.tolerance);
    check();
    if (may_change && !result_.outputs.empty() && load_of(worst_output()) > comfortable_load &&
        spend_headroom([](size_t) { return true; }))
      check();
    if (!result_.outputs.empty() && has_int8()) {
      const std::vector<Cost> costs = costs_of(prepared_, result_.selection.layers, guard_.examples()[0]);
      const bool improves = may_change && (objection_ || may_have_bargains(costs));
      if (improves || options_.measures_layers) {
        Fallback fallback(
            result_.selection,
            measure_layers(prepared_, result_.selection, result_.roundings, writer_, guard_.examples(), options_),
            costs);
        result_.layer_errors = fallback.errors();
        if (improves) improve(fallback);
      }
    }
    if (objection_)
      fail(
          "the INT8 model is too far from float: {}. No choice of layers to keep in float helps; raise the tolerance "
          "to accept it",
          *objection_);
    return std::move(result_);
  }

 private:
  bool has_int8() const {
    return std::ranges::any_of(result_.selection.layers, [](const Multiplication& layer) {
      return layer.is_int8() && layer.kind != Multiplication::Kind::table;
    });
  }
  /// With a scale for each token, layers are much alike in size and in error, and measuring them takes minutes.
  bool may_have_bargains(std::span<const Cost> costs) const {
    double all = 0;
    double with_ranges = 0;
    for (size_t index = 0; index < costs.size(); ++index) {
      all += costs[index].multiply_adds;
      with_ranges += result_.selection.layers[index].reads_ranges() ? costs[index].multiply_adds : 0;
    }
    return with_ranges >= least_share_with_ranges * all;
  }
  OutputError worst_output() const { return std::ranges::max(result_.outputs, {}, load_of); }

  /// Writes the graph for the selection as it is, and judges it.
  void check() {
    result_.roundings = place_roundings(prepared_, result_.selection, options_);
    std::erase_if(result_.roundings, [&](const Rounding& rounding) { return !writer_.can_write(rounding); });
    result_.graph = writer_.write(result_.selection, result_.roundings);
    deviations_ = guard_.measure(result_.graph);
    result_.outputs = guard_.errors(deviations_);
    objection_.reset();
    if (std::optional<MetricScores>& metric = result_.metric) {
      metric->int8_score = options_.metric(result_.graph);
      result_.is_past_default_limits = metric->int8_score < lowest_score(metric->float_score, 1);
      if (metric->int8_score < metric->limit)
        objection_ = formatted("the metric is {:.6g}, and needs {:.6g}", metric->int8_score, metric->limit);
      return;
    }
    result_.is_past_default_limits = std::ranges::any_of(
        deviations_, [](const Deviation& deviation) { return load_of(deviation.error({}, 1)) > 1; });
    if (!result_.outputs.empty() && std::isfinite(options_.tolerance)) objection_ = excess_of(worst_output());
  }

  /// On the layers that `wants` picks by their index. Returns whether any changed.
  bool spend_headroom(const std::function<bool(size_t)>& wants) {
    bool has_changed = false;
    for (size_t index = 0; const Multiplication& layer : result_.selection.layers)
      if (wants(index++) && writer_.spend_headroom(layer)) has_changed = true;
    return has_changed;
  }

  /// Returns whether it could, with some layer left in INT8.
  bool satisfy(Fallback& fallback) {
    for (fallback.observe(deviations_, options_.tolerance); objection_;
         fallback.observe(deviations_, options_.tolerance)) {
      options_.metric ? fallback.halve_noise() : fallback.meet_limits();
      if (!has_int8()) return false;
      check();
    }
    return true;
  }

  void improve(Fallback& fallback) {
    if (!satisfy(fallback)) return;
    const bool has_undone = !options_.metric && fallback.undo_excess();
    const bool has_bargains = fallback.take_bargains();
    const bool has_spent = spend_headroom([&](size_t layer) { return fallback.is_noisy_for_its_size(layer); });
    if (!has_undone && !has_bargains && !has_spent) return;
    check();
    satisfy(fallback);
  }

  const Graph& prepared_;
  QdqWriter& writer_;
  Guard& guard_;
  const QuantizeOptions& options_;
  Settled result_;
  std::vector<Deviation> deviations_;
  /// What speaks against the last graph.
  std::optional<std::string> objection_;
};

}  // namespace

Settled settle(const Graph& prepared, Selection selection, QdqWriter writer, Guard& guard,
               const QuantizeOptions& options) {
  return Search(prepared, std::move(selection), writer, guard, options).run();
}

}  // namespace qfuse
