#include "api/report_json.hpp"

#include <nlohmann/json.hpp>

namespace qfuse {

// nlohmann_json finds these through the namespace of their types.

void to_json(Json& json, const RealRange& range) { json = {range.min, range.max}; }

#define QFUSE_JSON_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE
QFUSE_JSON_FIELDS(Verdict, status, headline, detail)
QFUSE_JSON_FIELDS(OutputError, name, snr_db, snr_limit_db, score_shift, score_shift_limit, top1_agreement)
QFUSE_JSON_FIELDS(MetricScores, float_score, int8_score, limit)
QFUSE_JSON_FIELDS(FloatLayer, node, reason, share)
QFUSE_JSON_FIELDS(LayerReport, node, is_int8, share, error, input, seen, kept, channel_spread)
QFUSE_JSON_FIELDS(LayerTime, float_ms, int8_ms)
QFUSE_JSON_FIELDS(InputSummary, name, min, max, mean, deviation, expected_mean, expected_deviation)
QFUSE_JSON_FIELDS(DataReport, warnings, inputs, float_confidence, float_top1, classified_samples)
QFUSE_JSON_FIELDS(Report, int8_share, int8_layers, calibration_samples, checked_samples, outputs, metric, float_layers,
                  notes, layers, ranges)

void to_json(Json& json, const QuantizeReport& report) {
  json = {{"model", report.model},
          {"output", report.output},
          {"verdict", verdict_on(report)},
          {"tolerance", report.tolerance},
          {"speedup", report.speedup()},
          {"float_ms", report.float_ms},
          {"int8_ms", report.int8_ms},
          {"threads", report.threads},
          {"isa", report.isa},
          {"float_bytes", report.float_bytes},
          {"int8_bytes", report.int8_bytes}};
  json.update(static_cast<const DataReport&>(report));
  json.update(static_cast<const Report&>(report));
  for (size_t i = 0; i < report.layer_times.size(); ++i) json["layers"][i].update(report.layer_times[i]);
}

std::string to_json_text(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string to_json_text(const QuantizeReport& report) { return to_json_text(Json(report)); }

}  // namespace qfuse
