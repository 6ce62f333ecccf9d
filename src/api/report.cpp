#include "api/report.hpp"

#include <algorithm>

#include "api/report_json.hpp"
#include "api/report_page.hpp"
#include "api/wording.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "quantize/deviation.hpp"

namespace qfuse {
namespace {

/// Below this, the difference is within the noise of so short a measurement.
constexpr double least_speedup = 1.05;

std::string speed_sentence(const QuantizeReport& report) {
  const std::optional<double> speedup = report.speedup();
  if (!speedup) return "";
  if (*speedup >= least_speedup) return formatted(" It runs {:.1f} times as fast as float.", *speedup);
  return formatted(" INT8 is not faster here: a run takes {}, and {} in float.", milliseconds(*report.int8_ms),
                   milliseconds(*report.float_ms));
}

std::string error_sentence(const QuantizeReport& report) {
  const std::string loosened = formatted("It was accepted only because the tolerance is {}.", report.tolerance);
  if (const std::optional<MetricScores>& metric = report.metric)
    return formatted(
        "Your metric went from {:.4g} to {:.4g}{}", metric->float_score, metric->int8_score,
        report.is_past_default_limits ? ". " + loosened : formatted(", and may fall to {:.4g}.", metric->limit));
  if (report.is_past_default_limits)
    return "The INT8 model is further from float than the default limits allow. " + loosened;
  return formatted("The INT8 model is within the limits on {}.", describe_checked_samples(report));
}

}  // namespace

Verdict verdict_on(const QuantizeReport& report) {
  if (report.outputs.empty() && !report.metric)
    return {"unchecked", "Not checked",
            "Nothing is known about the INT8 model's error: there was nothing to compare it with float on." +
                speed_sentence(report)};
  const std::string detail = error_sentence(report) + speed_sentence(report);
  if (report.is_past_default_limits) return {"past_limits", "Past the default limits", detail};
  if (!report.warnings.empty()) return {"doubtful", "Passed, but check the samples", detail};
  return {"passed", report.speedup().value_or(INFINITY) < least_speedup ? "Passed, but not faster" : "Passed", detail};
}

std::string describe_checked_samples(const QuantizeReport& report) {
  return counted(report.checked_samples, report.was_validated ? "validation sample" : "held-back sample");
}

std::string describe_input(const InputSummary& input) {
  return formatted("from {} to {}, mean {}, deviation {}", rounded(input.min), rounded(input.max), rounded(input.mean),
                   rounded(input.deviation));
}

std::string describe_classes(const DataReport& report) {
  if (!report.float_confidence) return "";
  return formatted("a mean top confidence of {}{}, on {}", percent(*report.float_confidence),
                   report.float_top1 ? " and a top-1 of " + percent(*report.float_top1) : "",
                   counted(report.classified_samples, report.float_top1 ? "labelled sample" : "sample"));
}

std::vector<OutputError> worst_outputs_first(const Report& report) {
  std::vector<OutputError> outputs = report.outputs;
  std::ranges::stable_sort(outputs, {}, [](const OutputError& error) {
    return std::pair(std::isfinite(error.snr_limit_db) ? -load_of(error) : 0, error.snr_db);
  });
  return outputs;
}

ReportFiles ReportFiles::of(const QuantizeReport& report) { return {to_html(report), to_json_text(report)}; }

void ReportFiles::check(const std::filesystem::path& path) {
  require(path.extension() == ".html" || path.extension() == ".htm" || path.extension() == ".json",
          "a report is an .html or a .json file, not {}", path.string());
  require_writable(path);
}

void ReportFiles::save(const std::filesystem::path& path) const {
  check(path);
  write_file(path, path.extension() == ".json" ? json : html);
}

}  // namespace qfuse
