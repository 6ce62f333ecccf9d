#pragma once

#include <span>
#include <vector>

#include "api/model.hpp"
#include "formats/samples/sample_reader.hpp"

namespace qfuse {

/// Those of `data` or, if it has none, those that the model stores.
ImageOptions image_options_for(const Model& model, const DataSet& data);

SampleReader open_samples(const Model& model, const DataSet& data, int64_t batch_bytes = 0);

/// Whether each sample brings its own label, unless a list overrides it.
bool has_record_labels(const SampleReader& reader, const std::filesystem::path& list);
/// For each file, from `list` or else from the subfolders. Empty where neither names them, and for such records.
std::vector<std::string> labels_of_files(const SampleReader& reader, const std::filesystem::path& list);

/// Runs a batch, and drops the rows of the outputs that only filled it up. Errors name the file.
std::vector<Tensor> run_batch(const Model& model, const SampleReader& reader, const Batch& batch);

/// A classifier's output as a row of scores for each sample.
class ClassScores {
 public:
  /// Refuses an output that is not a list of scores for each sample.
  ClassScores(const Tensor& output, std::string_view name, int64_t samples);
  static bool fits(const Tensor& output, int64_t samples);

  int64_t class_count() const { return class_count_; }
  std::span<const float> row(int64_t sample) const;
  /// Logits go through a softmax.
  std::vector<double> probabilities(int64_t sample) const;
  /// The best classes, best first. Ties go to the lower index, and NaN loses to everything.
  std::vector<int64_t> top(int64_t sample, int64_t count) const;

 private:
  std::vector<float> scores_;
  int64_t class_count_;
  DType dtype_;
};

}  // namespace qfuse
