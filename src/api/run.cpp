#include "api/run.hpp"

#include <algorithm>
#include <cmath>

#include "api/boundary.hpp"
#include "api/data.hpp"
#include "base/files.hpp"
#include "base/float16.hpp"
#include "formats/samples/labels.hpp"

namespace qfuse {
namespace {

/// An array runs whole, as the caller would expect, unless it is large and the outputs show that it is a batch.
int64_t batch_bytes_for(const Model& model) {
  constexpr int64_t large = 16 << 20;
  const std::optional<Dim> batch = batch_axis(model.inputs());
  const auto follows = [&](const Port& output) { return !output.type.shape.empty() && output.type.shape[0] == batch; };
  return std::ranges::all_of(model.outputs(), follows) ? large : std::numeric_limits<int64_t>::max();
}

/// One output over all runs.
class OutputCollector {
 public:
  OutputCollector(const Port& port, bool keeps) : summary_{port.name, port.type.dtype}, keeps_(keeps) {}

  void add(const Tensor& tensor, int64_t samples) {
    for (const double value : widened(tensor).to_vector<double>()) {
      summary_.min = std::min(summary_.min, value);
      summary_.max = std::max(summary_.max, value);
      sum_ += value;
    }
    elements_ += tensor.size();
    has_batch_axis_ = has_batch_axis_ && tensor.rank() > 0 && tensor.shape()[0] == samples;
    shapes_.push_back(tensor.shape());
    if (keeps_) parts_.push_back(tensor);
  }

  OutputSummary summary() const {
    OutputSummary summary = summary_;
    summary.mean = sum_ / static_cast<double>(elements_);
    summary.shape = as_rows(shapes_[0]);
    for (const Shape& shape : std::span(shapes_).subspan(1)) {
      const Shape rows = as_rows(shape);
      if (!std::equal(rows.begin() + 1, rows.end(), summary.shape.begin() + 1, summary.shape.end())) {
        summary.shape = shapes_[0];
        break;
      }
      summary.shape[0] += rows[0];
    }
    return summary;
  }

  std::pair<std::string, Tensor> joined() const {
    std::vector<Tensor> rows = parts_;
    for (Tensor& part : rows) part = part.reshaped(as_rows(part.shape()));
    return {summary_.name,
            in_context([&] { return formatted("the output '{}'", summary_.name); }, [&] { return join_rows(rows); })};
  }

 private:
  /// The shape of one run's part of the whole.
  Shape as_rows(Shape shape) const {
    if (shapes_.size() > 1 && !has_batch_axis_) shape.insert(shape.begin(), 1);
    return shape;
  }

  OutputSummary summary_;
  bool keeps_;
  bool has_batch_axis_ = true;
  double sum_ = 0;
  int64_t elements_ = 0;
  std::vector<Shape> shapes_;
  std::vector<Tensor> parts_;
};

void add_predictions(const Port& port, const Tensor& output, const SampleReader& reader, const Batch& batch,
                     std::span<const std::string> names, const RunOptions& options, RunResult& result) {
  const ClassScores scores(output, port.name, std::ssize(batch.sources));
  require(scores.class_count() == std::ssize(names), "{} names {} classes, but the output '{}' has {}",
          options.class_names.string(), names.size(), port.name, scores.class_count());
  for (int64_t sample = 0; sample < std::ssize(batch.sources); ++sample) {
    const std::vector<double> probabilities = scores.probabilities(sample);
    Prediction& prediction = result.predictions.emplace_back(reader.describe(batch.sources[sample]));
    for (const int64_t index : scores.top(sample, options.top))
      prediction.top.push_back({index, names[index], probabilities[index]});
  }
}

RunResult run_and_save(const Model& model, const DataSet& data, const RunOptions& options) {
  const std::vector<Port>& ports = model.outputs();
  const bool saves = !options.output.empty();
  const bool saves_one = options.output.extension() == ".npy";
  require(!saves_one || ports.size() == 1, "the model has {} outputs, which need a .npz file", ports.size());
  if (saves) require_writable(options.output);
  const auto names = options.class_names.empty() ? std::vector<std::string>() : read_class_names(options.class_names);

  SampleReader reader = open_samples(model, data, batch_bytes_for(model));
  std::vector<OutputCollector> collectors;
  collectors.reserve(ports.size());
  for (const Port& port : ports) collectors.emplace_back(port, saves);
  RunResult result;
  while (const std::optional<Batch> batch = reader.next()) {
    const std::vector<Tensor> outputs = run_batch(model, reader, *batch);
    for (size_t i = 0; i < outputs.size(); ++i) collectors[i].add(outputs[i], std::ssize(batch->sources));
    if (!names.empty()) add_predictions(ports.at(0), outputs[0], reader, *batch, names, options, result);
    result.samples += std::ssize(batch->sources);
    if (options.progress) options.progress("running", result.samples, reader.sample_count());
  }

  NamedTensors arrays;
  for (const OutputCollector& collector : collectors) {
    result.outputs.push_back(collector.summary());
    if (saves) arrays.push_back(collector.joined());
  }
  if (saves) write_file(options.output, saves_one ? write_npy(arrays[0].second) : write_npz(arrays));
  return result;
}

}  // namespace

RunResult run(const Model& model, const DataSet& data, const RunOptions& options) {
  return with_plain_errors([&] { return run_and_save(model, data, options); });
}

}  // namespace qfuse
