#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "api/model.hpp"
#include "base/progress.hpp"
#include "formats/samples/sample_reader.hpp"

namespace qfuse {

struct RunOptions {
  /// A .npz file for the outputs of all samples, or a .npy file if the model has one output. May be empty.
  std::filesystem::path output{};
  /// A file whose line i names class i. With it, each sample gets a Prediction from the first output.
  std::filesystem::path class_names{};
  int64_t top = 5;
  Progress progress{};
};

struct OutputSummary {
  std::string name;
  DType dtype = DType::f32;
  /// As it is saved, or that of the first run if the runs differ.
  Shape shape{};
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
};

struct Prediction {
  struct Class {
    int64_t index = 0;
    std::string name;
    /// From 0 to 1. Logits go through a softmax.
    double score = 0;
  };

  std::string source;
  std::vector<Class> top{};
};

struct RunResult {
  int64_t samples = 0;
  std::vector<OutputSummary> outputs{};
  std::vector<Prediction> predictions{};
};

/// Runs a model on samples on disk. Outputs are joined along their batch axis, or else stacked along a new one.
RunResult run(const Model& model, const DataSet& data, const RunOptions& options = {});

}  // namespace qfuse
