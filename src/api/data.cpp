#include "api/data.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/float16.hpp"
#include "formats/samples/labels.hpp"

namespace qfuse {

ImageOptions image_options_for(const Model& model, const DataSet& data) {
  return data.image_options.empty() ? model.image_options() : data.image_options;
}

SampleReader open_samples(const Model& model, const DataSet& data, int64_t batch_bytes) {
  return {{data.paths, image_options_for(model, data)}, model.inputs(), {model.threads(), batch_bytes}};
}

bool has_record_labels(const SampleReader& reader, const std::filesystem::path& list) {
  return list.empty() && std::ranges::all_of(reader.files(), &SampleFile::has_records);
}

std::vector<std::string> labels_of_files(const SampleReader& reader, const std::filesystem::path& list) {
  if (has_record_labels(reader, list)) return {};
  return list.empty() ? labels_from_folders(reader.files()) : labels_from_list(list, reader.files());
}

std::vector<Tensor> run_batch(const Model& model, const SampleReader& reader, const Batch& batch) {
  return in_context([&] { return reader.describe(batch.sources[0]); },
                    [&] {
                      std::vector<Tensor> outputs = model.run(batch.inputs);
                      if (batch.filler == 0) return outputs;
                      const int64_t samples = std::ssize(batch.sources);
                      for (Tensor& output : outputs) {
                        require(output.rank() > 0 && output.shape()[0] == samples + batch.filler,
                                "the model takes {} samples at once, and only {} are left", samples + batch.filler,
                                samples);
                        output = output.rows(0, samples);
                      }
                      return outputs;
                    });
}

ClassScores::ClassScores(const Tensor& output, std::string_view name, int64_t samples)
    : scores_(widened(output).to_vector<float>()), class_count_(output.size() / samples), dtype_(output.dtype()) {
  require(fits(output, samples), "the output '{}' is {}, not a score for each class", name, output);
}

bool ClassScores::fits(const Tensor& output, int64_t samples) {
  const Shape& shape = output.shape();
  if (output.size() == 0 || shape.empty() || (samples > 1 && shape[0] != samples)) return false;
  return std::count_if(shape.begin() + (samples > 1 ? 1 : 0), shape.end(), [](int64_t size) { return size > 1; }) == 1;
}

std::span<const float> ClassScores::row(int64_t sample) const {
  return std::span(scores_).subspan(sample * class_count_, class_count_);
}

std::vector<double> ClassScores::probabilities(int64_t sample) const {
  std::vector<double> values(row(sample).begin(), row(sample).end());
  const auto [least, most] = std::ranges::minmax(values);
  if (least >= 0 && most <= 1) return values;
  if (dtype_ != DType::u8)  // Those are quantized probabilities, which only lack their scale.
    for (double& value : values) value = std::exp(value - most);
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= total;
  return values;
}

std::vector<int64_t> ClassScores::top(int64_t sample, int64_t count) const {
  const std::span<const float> scores = row(sample);
  std::vector<int64_t> classes(class_count_);
  std::iota(classes.begin(), classes.end(), 0);
  const auto rank = [&](int64_t index) {
    return std::pair(std::isnan(scores[index]) ? INFINITY : -scores[index], index);
  };
  count = std::min(count, class_count_);
  std::ranges::partial_sort(classes, classes.begin() + count, {}, rank);
  classes.resize(count);
  return classes;
}

}  // namespace qfuse
