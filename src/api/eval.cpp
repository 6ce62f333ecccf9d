#include "api/eval.hpp"

#include <algorithm>
#include <cmath>

#include "api/boundary.hpp"
#include "api/data.hpp"
#include "formats/samples/labels.hpp"

namespace qfuse {
namespace {

/// Each layer has thousands of elements, so a few samples settle its error.
constexpr int64_t samples_for_layers = 32;

ImageOptions shared_image_options(std::span<const Model> models, const DataSet& data) {
  const ImageOptions first = image_options_for(models.front(), data);
  const ImageOptions last = image_options_for(models.back(), data);
  require(first.empty() || last.empty() || first == last,
          "the models store different preprocessing ({}, and {}); pass the one to use", first, last);
  return first.empty() ? last : first;
}

int64_t class_of_record(std::optional<float> label, int64_t class_count) {
  if (!label) fail("it has several labels, not one class");
  require(*label == std::floor(*label) && *label >= 0 && *label < static_cast<float>(class_count),
          "its label {} is not a class: the model's go from 0 to {}", *label, class_count - 1);
  return static_cast<int64_t>(*label);
}

/// Counts the samples that one model gets right.
class Scorer {
 public:
  /// `labels` are those of the files, or none where records have their own.
  Scorer(const SampleReader& reader, std::span<const std::string> labels, std::span<const std::string> class_names)
      : reader_(reader), labels_(labels), class_names_(class_names) {}

  void add(const Port& port, const Tensor& output, const Batch& batch) {
    const ClassScores scores(output, port.name, std::ssize(batch.sources));
    if (samples_ == 0) {  // Only a run shows how many classes there are.
      require(class_names_.empty() || std::ssize(class_names_) == scores.class_count(),
              "there are {} class names, but the output '{}' has {} classes", class_names_.size(), port.name,
              scores.class_count());
      classes_ = class_indices(labels_, scores.class_count(), class_names_);
    }
    for (int64_t sample = 0; sample < std::ssize(batch.sources); ++sample, ++samples_) {
      const std::vector<int64_t> top = scores.top(sample, 5);
      const int64_t truth = true_class(batch.sources[sample], scores.class_count());
      hits_.top1 += top[0] == truth ? 1 : 0;
      hits_.top5 += static_cast<double>(std::ranges::count(top, truth));
    }
  }

  Accuracy accuracy() const { return {hits_.top1 / samples_, hits_.top5 / samples_}; }

 private:
  int64_t true_class(const SampleSource& source, int64_t class_count) const {
    if (!labels_.empty()) return classes_[source.file];
    return in_context([&] { return reader_.describe(source); },
                      [&] { return class_of_record(source.label, class_count); });
  }

  const SampleReader& reader_;
  std::span<const std::string> labels_;
  std::span<const std::string> class_names_;
  /// For each file.
  std::vector<int64_t> classes_;
  Accuracy hits_;
  int64_t samples_ = 0;
};

Evaluation score_and_compare(std::span<const Model> models, const DataSet& data, const EvalOptions& options) {
  require(models.size() == 1 || models.size() == 2, "it takes one or two models, not {}", models.size());
  // A model that flattens its input takes whatever the other does.
  const Model& stricter = std::ranges::any_of(models[0].inputs(), &Port::is_flattened) ? models.back() : models[0];
  SampleReader reader = open_samples(stricter, {data.paths, shared_image_options(models, data)});
  const auto names = options.class_names.empty() ? std::vector<std::string>() : read_class_names(options.class_names);
  const bool from_records = has_record_labels(reader, options.labels);
  const std::vector<std::string> labels = labels_of_files(reader, options.labels);
  const bool has_labels = from_records || !labels.empty();
  const bool needs_labels = models.size() == 1 || !options.labels.empty() || !names.empty();
  require(!needs_labels || has_labels,
          "the data has no labels: pass --labels with a list of files and their classes, or sort the files into a "
          "subfolder for each class; two models can be compared without labels");

  std::vector<Scorer> scorers(has_labels ? models.size() : 0, Scorer(reader, labels, names));
  std::optional<Comparer> comparer;
  if (models.size() == 2) comparer.emplace(models[0], models[1]);
  Evaluation result;
  while (const std::optional<Batch> batch = reader.next()) {
    std::vector<std::vector<Tensor>> outputs;
    for (const Model& model : models) outputs.push_back(run_batch(model, reader, *batch));
    try {
      for (size_t i = 0; i < scorers.size(); ++i) scorers[i].add(models[i].outputs().at(0), outputs[i][0], *batch);
    } catch (const Error& error) {
      if (needs_labels) throw;
      result.notes.push_back(formatted("The {} are not taken as classes: {}.",
                                       from_records ? "records' labels" : "subfolders", error.what()));
      scorers.clear();
    }
    if (comparer) comparer->add_outputs(outputs[0], outputs[1], std::ssize(batch->sources));
    if (comparer && result.samples < samples_for_layers) comparer->add_layers(batch->inputs);
    result.samples += std::ssize(batch->sources);
    if (options.progress) options.progress("evaluating", result.samples, reader.sample_count());
  }
  for (const Scorer& scorer : scorers) result.accuracy.push_back(scorer.accuracy());
  if (comparer) result.comparison = comparer->result();
  return result;
}

}  // namespace

Evaluation evaluate(std::span<const Model> models, const DataSet& data, const EvalOptions& options) {
  return with_plain_errors([&] { return score_and_compare(models, data, options); });
}

}  // namespace qfuse
