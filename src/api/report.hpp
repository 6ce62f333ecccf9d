#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "api/data_report.hpp"
#include "quantize/report.hpp"

namespace qfuse {

/// The shortest time of the step that a layer is in, with whatever is fused into it.
struct LayerTime {
  std::optional<double> float_ms{};
  /// In the INT8 model, even if the layer stayed float.
  std::optional<double> int8_ms{};
};

/// The quantizer's report, what the samples look like, and what the result gains on this machine. None of it goes into
/// the model's file.
struct QuantizeReport : Report, DataReport {
  /// The files of the two models, where they have any.
  std::string model{};
  std::string output{};
  double tolerance = 1;
  /// Whether the check had samples of its own, rather than some held back.
  bool was_validated = false;
  int64_t float_bytes = 0;
  int64_t int8_bytes = 0;
  /// The median time of one run on one of the samples, if there were any.
  std::optional<double> float_ms{};
  std::optional<double> int8_ms{};
  /// One for each of `layers`.
  std::vector<LayerTime> layer_times{};
  int threads = 0;
  std::string isa{};

  std::optional<double> speedup() const {
    return float_ms && int8_ms ? std::optional(*float_ms / *int8_ms) : std::nullopt;
  }
};

/// What to know of a result before anything else.
struct Verdict {
  /// "passed", "doubtful" (passed, but with warnings about the samples), "past_limits" or "unchecked".
  std::string_view status;
  std::string headline;
  /// Whole sentences on the error and the speed.
  std::string detail;
};

Verdict verdict_on(const QuantizeReport& report);

/// "32 held-back samples"
std::string describe_checked_samples(const QuantizeReport& report);
/// "from -2.12 to 2.64, mean 0.02, deviation 1.17"
std::string describe_input(const InputSummary& input);
/// The confidence and the accuracy. Empty for a model that does not classify.
std::string describe_classes(const DataReport& report);

/// The outputs, with those first that are nearest to their limits or farthest past them.
std::vector<OutputError> worst_outputs_first(const Report& report);

/// A report in each form that a file can take.
struct ReportFiles {
  std::string html;
  std::string json;

  static ReportFiles of(const QuantizeReport& report);
  /// Refuses a path that `save` would refuse.
  static void check(const std::filesystem::path& path);
  /// The form follows the extension.
  void save(const std::filesystem::path& path) const;
};

}  // namespace qfuse
