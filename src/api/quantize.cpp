#include "api/quantize.hpp"

#include "api/boundary.hpp"
#include "api/data.hpp"
#include "api/data_check.hpp"
#include "api/source.hpp"
#include "api/speed.hpp"
#include "base/cpu.hpp"
#include "formats/samples/labels.hpp"
#include "quantize/streams.hpp"

namespace qfuse {
namespace {

struct LabelledStream {
  SampleStream samples{[] { return std::optional<Sample>(); }, 0};
  StreamLabels labels{};
};

LabelledStream stream_of(SampleReader opened, const std::filesystem::path& list,
                         const std::vector<std::string>& class_names) {
  const auto reader = std::make_shared<SampleReader>(std::move(opened));
  const auto sources = std::make_shared<std::vector<SampleSource>>();
  const auto next = [reader, sources]() -> std::optional<Sample> {
    std::optional<Batch> batch = reader->next();
    if (!batch) return std::nullopt;
    *sources = std::move(batch->sources);
    return std::move(batch->inputs);
  };
  const std::vector<std::string> of_files = labels_of_files(*reader, list);
  const auto latest = [sources, of_files] {
    std::vector<std::string> labels;
    for (const SampleSource& source : *sources)
      labels.push_back(!of_files.empty() ? of_files[source.file] : source.label ? formatted("{}", *source.label) : "");
    return labels;
  };
  LabelledStream stream{{next, reader->batch_count()}};
  const bool are_given = !list.empty() || !class_names.empty();
  // One subfolder is only a place.
  const bool differ = std::ranges::adjacent_find(of_files, std::not_equal_to{}) != of_files.end();
  if (has_record_labels(*reader, list) || differ || (are_given && !of_files.empty()))
    stream.labels = {latest, of_files, class_names, are_given};
  return stream;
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

/// Through its bytes, so that what is scored, timed and returned is what a later load gives.
Model load_like(const Model& original, const Graph& graph) {
  Source source = reread(graph);
  source.data_files = original.data_files();  // A save must spare them.
  const LoadOptions& options = original.options();
  return {std::move(source),
          {.threads = options.threads,
           .precision = options.precision,
           .disable = options.disable,
           .skip_padding = options.skip_padding}};
}

std::function<double(const Graph&)> graph_metric(const Model& model, std::function<double(const Model&)> metric) {
  return [&model, metric = std::move(metric), calls = std::make_shared<int64_t>()](const Graph& graph) {
    const bool is_float = ++*calls == 1;
    const double score = metric(is_float ? model : load_like(model, graph));
    require(std::isfinite(score), "the metric must give a finite number, but gave {} for {} model", score,
            is_float ? "the float" : "an INT8");
    return score;
  };
}

/// The calibration samples speak for all. The others add only what those lack.
DataReport merged(DataReport first, const DataReport& second) {
  if (first.inputs.empty()) return second;
  if (first.float_top1 || !second.float_top1) return first;
  DataReport both = second;
  both.inputs = std::move(first.inputs);
  if (!first.warnings.empty()) both.warnings = std::move(first.warnings);
  return both;
}

QuantizedModel quantize_and_measure(const Model& model, LabelledStream calibration, StreamLabels validation_labels,
                                    QuantizeJob job, const ImageOptions& image_options) {
  job.threads = model.threads();
  if (job.model_metric) job.metric = graph_metric(model, job.model_metric);
  for (SampleStream* stream : {&calibration.samples, job.validate ? &*job.validate : nullptr}) {
    if (stream == nullptr) continue;
    add_missing_batch_axes(*stream, model);
    *stream = unbatched(model.graph(), std::move(*stream));
  }
  const bool only_warns = job.trusts_data || std::isinf(job.tolerance);
  const DataCheck check(model, calibration.samples, std::move(calibration.labels), only_warns);
  std::optional<DataCheck> second_check;
  if (job.validate && (calibration.samples.count == 0 || validation_labels.latest))
    second_check.emplace(model, *job.validate, std::move(validation_labels), only_warns);

  Quantized quantized = quantize_graph(model.graph(), std::move(calibration.samples), job);
  image_options.store_in(quantized.graph.metadata);
  QuantizedModel result{
      load_like(model, quantized.graph),
      {std::move(quantized.report), merged(check.report(), second_check ? second_check->report() : DataReport())}};
  QuantizeReport& report = result.report;
  const std::vector<std::string>& notes = (second_check && check.notes().empty() ? *second_check : check).notes();
  report.notes.insert(report.notes.end(), notes.begin(), notes.end());
  report.model = model.path().string();
  report.tolerance = job.tolerance;
  report.was_validated = job.validate.has_value();
  report.float_bytes = model.file_size();
  report.int8_bytes = result.model.file_size();
  report.layer_times.resize(report.layers.size());
  report.threads = model.threads();
  report.isa = to_string(active_isa());
  if (!quantized.sample.empty()) measure_speed(model, result.model, quantized.sample, job.progress, report);
  return result;
}

}  // namespace

QuantizedModel quantize(const Model& model, SampleStream samples, QuantizeJob job) {
  return with_plain_errors(
      [&] { return quantize_and_measure(model, {std::move(samples)}, {}, std::move(job), model.image_options()); });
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
    const auto names = job.class_names.empty() ? std::vector<std::string>() : read_class_names(job.class_names);
    LabelledStream first;
    LabelledStream second;
    if (!calibration.paths.empty())
      first = stream_of(open_samples(model, calibration), validation.empty() ? job.labels : "", names);
    if (!validation.empty()) {
      second = stream_of(open_samples(model, {validation, image_options}), job.labels, names);
      job.validate = std::move(second.samples);
    }
    require(
        first.labels.latest || second.labels.latest || (names.empty() && job.labels.empty()),
        "the samples have no labels: pass --labels with a list of files and their classes, or sort the files into a "
        "subfolder for each class");
    return quantize_and_measure(model, std::move(first), std::move(second.labels), std::move(job), image_options);
  });
}

}  // namespace qfuse
