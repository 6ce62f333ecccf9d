#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "api/compare.hpp"
#include "base/progress.hpp"
#include "formats/samples/sample_reader.hpp"

namespace qfuse {

struct EvalOptions {
  /// A list of files and their classes. Without one, records have their own labels, or subfolders are classes.
  std::filesystem::path labels{};
  /// A file whose line i names class i, for labels that are names.
  std::filesystem::path class_names{};
  Progress progress{};
};

/// Shares of the samples, from 0 to 1.
struct Accuracy {
  double top1 = 0;
  double top5 = 0;
};

struct Evaluation {
  int64_t samples = 0;
  /// One for each model, if there are labels.
  std::vector<Accuracy> accuracy{};
  /// Only for two models.
  std::optional<Comparison> comparison{};
  std::vector<std::string> notes{};
};

/// Scores one or two models on the same samples. Classes are read from the first output.
Evaluation evaluate(std::span<const Model> models, const DataSet& data, const EvalOptions& options = {});

}  // namespace qfuse
