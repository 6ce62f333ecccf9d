#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/real_range.hpp"

namespace qfuse {

/// How far one output of the INT8 model is from float, and the limits that it was held to.
struct OutputError {
  std::string name;
  /// At the logits, for an output of scores.
  double snr_db = 0;
  double snr_limit_db = 0;
  /// For scores and class logits: the change of the scores, weighted by their size. 0 is none, 1 is all.
  std::optional<double> score_shift{};
  double score_shift_limit = 0;
  /// For a classifier: the share of samples whose top class is float's.
  std::optional<double> top1_agreement{};
};

struct FloatLayer {
  std::string node;
  std::string reason;
  /// Its share of the multiply-adds.
  double share = 0;
};

/// A node that multiplies, and what rounding does to it.
struct LayerReport {
  std::string node;
  bool is_int8 = false;
  /// Its share of the multiply-adds.
  double share = 0;
  /// The noise at the worst output when only this layer is rounded, over the most that the default limits accept. These
  /// roughly add up. Absent where it was not measured.
  std::optional<double> error{};
  /// The value that it reads, by its name in the float model.
  std::string input{};
  /// From that value's smallest to its largest element in calibration.
  std::optional<RealRange> seen{};
  /// What its levels cover, in the widest channel.
  std::optional<RealRange> kept{};
  /// How many times larger its largest channel is than the median one, where channels were measured.
  std::optional<double> channel_spread{};
};

/// The user's own score of both models. Higher is better.
struct MetricScores {
  double float_score = 0;
  double int8_score = 0;
  /// The lowest that is accepted.
  double limit = 0;
};

struct Report {
  /// The share of the multiply-adds that run in INT8, from 0 to 1.
  double int8_share = 0;
  int64_t int8_layers = 0;
  int64_t calibration_samples = 0;
  /// The samples that calibration never saw, on which the errors were measured.
  int64_t checked_samples = 0;
  std::vector<OutputError> outputs{};
  std::optional<MetricScores> metric{};
  /// Whether only a raised tolerance let the result pass.
  bool is_past_default_limits = false;
  /// In the order in which they run.
  std::vector<LayerReport> layers{};
  std::vector<FloatLayer> float_layers{};
  /// Of the activations with a fixed scale, by their names in the float model: what `Recipe::ranges` takes.
  NamedRanges ranges{};
  /// Things that the user should know, such as that the check had few samples.
  std::vector<std::string> notes{};
};

}  // namespace qfuse
