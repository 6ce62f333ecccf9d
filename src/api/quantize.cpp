#include "api/quantize.hpp"

#include "api/boundary.hpp"
#include "api/data.hpp"
#include "api/source.hpp"
#include "api/timing.hpp"

namespace qfuse {
namespace {

SampleStream stream_of(SampleReader reader) {
  const auto shared = std::make_shared<SampleReader>(std::move(reader));
  const auto next = [shared]() -> std::optional<Sample> {
    std::optional<Batch> batch = shared->next();
    return batch ? std::optional(std::move(batch->inputs)) : std::nullopt;
  };
  return {next, shared->batch_count()};
}

SampleStream no_samples() {
  return {[] { return std::optional<Sample>(); }, 0};
}

/// Iterating over a stack of samples gives them without their batch axis.
void add_missing_batch_axes(SampleStream& stream, const Model& model) {
  if (!batch_axis(model.inputs())) return;
  stream.next = [next = std::move(stream.next), &model] {
    std::optional<Sample> sample = next();
    for (size_t i = 0; sample && i < std::min(sample->size(), model.inputs().size()); ++i) {
      Tensor& tensor = (*sample)[i];
      tensor = tensor.reshaped(model.inputs()[i].as_batch(tensor.shape()));
    }
    return sample;
  };
}

/// Times the two in turns, so that a busy machine slows both alike.
void measure_speed(const Model& original, const Model& int8, Tensors sample, const Progress& progress,
                   QuantizeReport& report) {
  constexpr int64_t turns = 4;
  constexpr int64_t most_runs_per_turn = 10;
  constexpr double seconds_per_turn = 0.04;
  const auto take_turn = [&](const Model& model, std::vector<double>& times) {
    const Stopwatch turn;
    model.run(sample);  // Brings its weights back into the caches.
    for (int64_t run = 0; run < most_runs_per_turn && (run == 0 || turn.seconds() < seconds_per_turn); ++run)
      times.push_back(seconds_of([&] { model.run(sample); }));
  };
  std::vector<double> float_times;
  std::vector<double> int8_times;
  for (int64_t turn = 1; turn <= turns; ++turn) {
    take_turn(original, float_times);
    take_turn(int8, int8_times);
    if (progress) progress("timing", turn, turns);
  }
  report.float_ms = 1000 * quantile(float_times, 0.5);
  report.int8_ms = 1000 * quantile(int8_times, 0.5);
}

/// Through its bytes, so that what is scored, timed and returned is what a later load gives.
Model load_like(const Model& original, const Graph& graph) {
  Source source = reread(graph);
  source.data_files = original.data_files();  // A save must spare them.
  const LoadOptions& options = original.options();
  return {std::move(source), {options.threads, options.precision, options.disable}};
}

std::function<double(const Graph&)> graph_metric(const Model& model, std::function<double(const Model&)> metric) {
  return [&model, metric = std::move(metric)](const Graph& graph) {
    const bool is_float = &graph == &model.graph();
    const double score = metric(is_float ? model : load_like(model, graph));
    require(std::isfinite(score), "the metric must give a finite number, but gave {} for {} model", score,
            is_float ? "the float" : "an INT8");
    return score;
  };
}

QuantizedModel quantize_and_measure(const Model& model, SampleStream samples, QuantizeJob job,
                                    const ImageOptions& image_options) {
  const Progress progress = job.progress;
  job.threads = model.threads();
  if (job.model_metric) job.metric = graph_metric(model, job.model_metric);
  add_missing_batch_axes(samples, model);
  if (job.validate) add_missing_batch_axes(*job.validate, model);
  Quantized quantized = quantize_graph(model.graph(), std::move(samples), job);
  image_options.store_in(quantized.graph.metadata);

  QuantizedModel result{load_like(model, quantized.graph), {std::move(quantized.report)}};
  result.report.float_bytes = model.file_size();
  result.report.int8_bytes = result.model.file_size();
  if (!quantized.sample.empty()) measure_speed(model, result.model, quantized.sample, progress, result.report);
  return result;
}

}  // namespace

QuantizedModel quantize(const Model& model, SampleStream samples, QuantizeJob job) {
  return with_plain_errors(
      [&] { return quantize_and_measure(model, std::move(samples), std::move(job), model.image_options()); });
}

QuantizedModel quantize(const Model& model, const DataSet& calibration,
                        const std::vector<std::filesystem::path>& validation, QuantizeJob job) {
  return with_plain_errors([&] {
    const ImageOptions image_options = image_options_for(model, calibration);
    // Arrays never use the options, but a later run on images will.
    if (!image_options.empty()) {
      require(model.inputs().size() == 1, "image options do not apply to a model with {} inputs",
              model.inputs().size());
      const Preprocessor trial(ImageSettings(image_options), model.inputs()[0].type);
    }
    SampleStream samples = calibration.paths.empty() ? no_samples() : stream_of(open_samples(model, calibration));
    if (!validation.empty()) job.validate = stream_of(open_samples(model, {validation, image_options}));
    return quantize_and_measure(model, std::move(samples), std::move(job), image_options);
  });
}

}  // namespace qfuse
