#include "quantize/quantize.hpp"

#include "quantize/guard.hpp"
#include "quantize/prepare.hpp"
#include "quantize/qdq.hpp"
#include "quantize/streams.hpp"

namespace qfuse {
namespace {

constexpr int64_t enough_checked_samples = 16;

/// One stage's way through its samples.
struct Tally {
  std::string_view stage;
  std::optional<int64_t> total;
  Progress progress;
  int64_t seen = 0;

  /// Passes the sample to `user`, reports the progress, and returns whether the sample counts.
  bool feed(auto& user, const Sample& sample) {
    const bool counts = in_context([&] { return std::format("{} a sample", stage); }, [&] { return user.add(sample); });
    // A stream counts batches, which may turn out to hold several samples.
    if (++seen > total) total.reset();
    if (progress) progress(stage, seen, total);
    return counts;
  }
};

std::vector<std::string> notes_on(const Report& report, int64_t samples) {
  std::vector<std::string> notes;
  if (const int64_t left_out = samples - report.calibration_samples - report.checked_samples; left_out > 0)
    notes.push_back(
        std::format("Left out {} of the {} samples, for NaN or infinities, or for being all zeros in the check.",
                    left_out, samples));
  if (report.checked_samples < enough_checked_samples)
    notes.push_back(std::format("The check is weak: it had only {} of the {} samples that it should have.",
                                report.checked_samples, enough_checked_samples));
  return notes;
}

void count_multiply_adds(const Graph& quantized, std::span<const Multiplication> layers, const Sample& sample,
                         int threads, Report& report) {
  std::vector<Shape> shapes;
  for (const Tensor& input : sample) shapes.push_back(input.shape());
  const std::vector<StepInfo> steps = Program(quantized, {.threads = threads}).plan(shapes);
  double total = 0;
  for (const StepInfo& step : steps) total += static_cast<double>(step.macs);
  const auto share_of = [&](const auto& selects) {
    double macs = 0;
    for (const StepInfo& step : steps) macs += selects(step) ? static_cast<double>(step.macs) : 0;
    return total > 0 ? macs / total : 0;
  };
  report.int8_share = share_of([](const StepInfo& step) { return step.dtype == "int8"; });
  report.int8_layers = std::ranges::count_if(layers, &Multiplication::is_int8);
  for (const Multiplication& layer : layers)
    if (!layer.is_int8())
      report.float_layers.push_back({layer.node->name, layer.why_float, share_of([&](const StepInfo& step) {
                                       return std::ranges::count(step.nodes, layer.node->name) > 0;
                                     })});
}

}  // namespace

Graph apply_ranges(const Graph& graph, const std::set<std::string>&, const NamedRanges&) { return graph.clone(); }

Quantized quantize_graph(const Graph& graph, SampleStream samples, QuantizeOptions options) {
  require(options.tolerance > 0, "the tolerance must be above 0, not {}", options.tolerance);
  const Graph prepared = prepare(graph);
  const std::vector<Multiplication> layers = find_multiplications(prepared, options.keep_float);
  require(!layers.empty(), "nothing can run in INT8: the model has no convolution or matrix product");
  require(std::ranges::any_of(layers, &Multiplication::is_int8),
          "nothing can run in INT8: every layer stays float, such as {}, because {}", *layers[0].node,
          layers[0].why_float);
  const std::vector<Rounding> roundings = place_roundings(prepared, layers);

  const std::map<const Value*, ScalableValue> scalable = find_scalable_values(prepared, layers);

  Calibration calibration(prepared, layers, roundings, scalable, options.threads);
  samples = unbatched(prepared, std::move(samples));
  Tally calibrating{"calibrating", samples.count, options.progress};
  const auto calibrate = [&](const Sample& sample) { calibrating.feed(calibration, sample); };
  SampleStream validation;
  if (options.validate) {
    validation = unbatched(prepared, *std::move(options.validate));
    while (const std::optional<Sample> sample = samples.next()) calibrate(*sample);
  } else {
    if (samples.count) calibrating.total = *samples.count - held_back_of(*samples.count);
    validation = stream_of(hold_back(samples, calibrate));
  }
  require(calibrating.seen > 0, "there are no calibration samples");
  require(calibration.sample_count() > 0, "every calibration sample brings NaN or an infinity to an INT8 layer");

  Quantized result{insert_qdq(prepared, layers, roundings, scalable, calibration), {}, {}};
  Guard guard(prepared, result.graph, layers, options.threads);
  Tally checking{"checking", validation.count, options.progress};
  while (std::optional<Sample> sample = validation.next())
    if (checking.feed(guard, *sample) && guard.sample_count() == 1) result.sample = *std::move(sample);
  require(checking.seen > 0, "no sample is left to check the result on: give at least two, or validation data");
  require(guard.sample_count() > 0,
          "the result cannot be checked: every sample for that is empty or all zeros, or brings NaN or an infinity to "
          "an INT8 layer");

  Report& report = result.report;
  report.calibration_samples = calibration.sample_count();
  report.checked_samples = guard.sample_count();
  report.outputs = guard.errors(options.tolerance);
  for (const OutputError& error : report.outputs)
    if (const std::optional<std::string> excess = excess_of(error))
      fail(
          "the INT8 model is too far from float: {}. Keep its sensitive layers in float, or raise the tolerance to "
          "accept it",
          *excess);
  report.notes = notes_on(report, calibrating.seen + checking.seen);
  count_multiply_adds(result.graph, layers, result.sample, options.threads, report);
  return result;
}

}  // namespace qfuse
