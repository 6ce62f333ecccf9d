#pragma once

#include "quantize/noise.hpp"
#include "quantize/probes.hpp"
#include "quantize/report.hpp"

namespace qfuse {

/// How far one probe is from float, over many samples.
class Deviation {
 public:
  explicit Deviation(const Probe& probe) : kind_(probe.kind), task_(probe.task), is_row_(probe.is_row) {}

  void add(const Tensor& reference, const Tensor& result);
  const SignalToNoise& noise() const { return noise_; }
  bool was_always_empty() const { return was_always_empty_; }
  double score_shift() const;
  /// With the limits for its kind, which `tolerance` scales.
  OutputError error(const std::string& name, double tolerance) const;

 private:
  /// What one class adds to the score shift.
  struct ClassSums {
    double shift = 0;
    double weight = 0;
    double score = 0;
  };

  bool has_scores() const;
  double least_decibels() const;

  Probe::Kind kind_;
  Probe::Task task_;
  bool is_row_;
  SignalToNoise noise_;
  std::vector<ClassSums> classes_;
  double top_scores_ = 0;
  int64_t rows_ = 0;
  int64_t agreeing_rows_ = 0;
  bool was_always_empty_ = true;
};

/// The error's power over the most that its limits accept.
double load_of(const OutputError& error);

/// Says which limit the error is past, if any.
std::optional<std::string> excess_of(const OutputError& error);

}  // namespace qfuse
