#include <nlohmann/json.hpp>

#include "api/report_json.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace qfuse {

// nlohmann_json finds these through the namespace of their types.

void to_json(Json& json, DType dtype) { json = to_string(dtype); }
void to_json(Json& json, const Dim& size) { json = size.is_constant() ? Json(size.value()) : Json(to_string(size)); }

void to_json(Json& json, const Port& port) {
  json = {
      {"name", port.name}, {"dtype", port.type.dtype}, {"shape", port.type.has_rank ? Json(port.type.shape) : Json()}};
}

void to_json(Json& json, const Prediction::Class& entry) {
  json = {{"class", entry.index}, {"name", entry.name}, {"score", entry.score}};
}

#define QFUSE_JSON_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE
QFUSE_JSON_FIELDS(OutputSummary, name, dtype, shape, min, max, mean)
QFUSE_JSON_FIELDS(Prediction, source, top)
QFUSE_JSON_FIELDS(RunResult, samples, outputs, predictions)
QFUSE_JSON_FIELDS(StepInfo, op, kernel, dtype, nodes, macs, fusions, output)
NLOHMANN_DEFINE_DERIVED_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(TimedStep, StepInfo, ms)
QFUSE_JSON_FIELDS(Latency, min, p50, p90, p99, max, mean)
QFUSE_JSON_FIELDS(Benchmark, inputs, threads, isa, runs, latency_ms, samples_per_second, load_ms, first_run_ms,
                  peak_memory_bytes, macs, gmacs, peak_gmacs, steps)
QFUSE_JSON_FIELDS(Accuracy, top1, top5)
QFUSE_JSON_FIELDS(OutputDifference, name, snr_db, max_difference)
QFUSE_JSON_FIELDS(LayerDifference, value, node, layer, snr_db, before_db)
QFUSE_JSON_FIELDS(Comparison, outputs, top1_agreement, first_difference, first_jump, jumps, layers)
QFUSE_JSON_FIELDS(Declined, fusion, node, reason)
QFUSE_JSON_FIELDS(Inspection, inputs, outputs, operators, file_bytes, image_options, steps, declined, dot)
QFUSE_JSON_FIELDS(Conversion, inputs, outputs, file_bytes)

}  // namespace qfuse

namespace qfuse::cli {
namespace {

void print_object(const Arguments& arguments, const Json& fields, const Json& more = Json::object()) {
  Json object = {{"model", arguments.model.string()}};
  object.update(more);
  object.update(fields);
  print_verbatim(to_json_text(object));
}

}  // namespace

void print_json(const Arguments& arguments, const QuantizeReport& report) { print_object(arguments, report); }

void print_json(const Arguments& arguments, const RunResult& result) { print_object(arguments, result); }

void print_json(const Arguments& arguments, const Benchmark& benchmark) {
  print_object(arguments, benchmark, {{"share_of_peak", benchmark.share_of_peak()}});
}

void print_json(const Arguments& arguments, const Evaluation& evaluation) {
  const auto accuracy_of = [&](size_t model) {
    return evaluation.accuracy.empty() ? Json{{"top1", nullptr}, {"top5", nullptr}} : Json(evaluation.accuracy[model]);
  };
  Json fields = accuracy_of(0);
  if (evaluation.comparison) {
    fields["other"] = {{"model", arguments.other_model.string()}};
    fields["other"].update(accuracy_of(1));
    fields["comparison"] = *evaluation.comparison;
  }
  fields["notes"] = evaluation.notes;
  print_object(arguments, fields, {{"samples", evaluation.samples}});
}

void print_json(const Arguments& arguments, const Inspection& inspection) { print_object(arguments, inspection); }

void print_json(const Arguments& arguments, const Conversion& conversion) {
  print_object(arguments, conversion, {{"output", arguments.output.string()}});
}

}  // namespace qfuse::cli
