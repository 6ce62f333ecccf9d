#include "api/data.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qfuse {

ImageOptions image_options_for(const Model& model, const DataSet& data) {
  return data.image_options.empty() ? model.image_options() : data.image_options;
}

SampleReader open_samples(const Model& model, const DataSet& data, int64_t batch_bytes) {
  return {{data.paths, image_options_for(model, data)}, model.inputs(), {model.threads(), batch_bytes}};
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
    : scores_(output.to_vector<float>()), class_count_(output.size() / samples) {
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
