#pragma once

#include <optional>
#include <string>
#include <vector>

namespace qfuse {

/// The finite values that the samples bring to one input.
struct InputSummary {
  std::string name;
  double min = 0;
  double max = 0;
  double mean = 0;
  double deviation = 0;
  /// Those of the training images, as far as the model's first batch norm tells.
  std::optional<double> expected_mean{};
  std::optional<double> expected_deviation{};
};

/// What the samples say about their preprocessing, which no comparison of INT8 with float can show.
struct DataReport {
  std::vector<InputSummary> inputs{};
  /// For a classifier: the mean of the float model's top score.
  std::optional<double> float_confidence{};
  /// The share that it gets right, where the samples have labels that are its classes.
  std::optional<double> float_top1{};
  /// The samples on which those two were measured.
  int64_t classified_samples = 0;
  /// Reasons to doubt the preprocessing.
  std::vector<std::string> warnings{};
};

/// A reason to doubt the preprocessing, as a sentence without its capital and its full stop.
struct Doubt {
  std::string text;
  /// Samples that are right would not cause it.
  bool is_plain = false;
};

}  // namespace qfuse
