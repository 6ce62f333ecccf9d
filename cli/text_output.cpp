#include <algorithm>
#include <cmath>
#include <ranges>

#include "api/wording.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace qfuse::cli {
namespace {

/// Of a list that may have dozens.
constexpr size_t most_rows = 6;

void print_section(std::string_view title, const Table& table) {
  print_line();
  print_line(title);
  table.print();
}

/// Ends a table that shows only the first of `count` things.
void print_rest(size_t count, std::string_view which) {
  if (count > most_rows) print("  and {} more, {}; --report lists them all", count - most_rows, which);
}

void print_notes(const std::vector<std::string>& notes) {
  if (!notes.empty()) print_line();
  for (const std::string& note : notes) print("Note: {}", note);
}

Table port_table(std::span<const Port> ports) {
  Table table("ll");
  for (const Port& port : ports) table.add({port.name, to_string(port.type)});
  return table;
}

std::string node_summary(const StepInfo& step) {
  if (step.nodes.size() <= 1) return join(step.nodes);
  return formatted("{} and {} more", step.nodes[0], step.nodes.size() - 1);
}

std::string describe(const OutputError& error) {
  std::string text = formatted("signal to noise {}", decibels(error.snr_db));
  if (std::isfinite(error.snr_limit_db)) text += formatted(" (at least {:.0f})", error.snr_limit_db);
  if (error.score_shift) text += formatted(", score shift {:.3f}", *error.score_shift);
  if (error.score_shift && std::isfinite(error.score_shift_limit))
    text += formatted(" (at most {:.3f})", error.score_shift_limit);
  if (error.top1_agreement) text += formatted(", same top class {}", percent(*error.top1_agreement));
  return text;
}

void print_profile(std::span<const TimedStep> steps) {
  double total = 0;
  for (const TimedStep& step : steps) total += step.ms;
  Table table("rrrlllll");
  table.add({"ms", "share", "GMAC/s", "op", "type", "kernel", "output", "nodes"});
  for (const TimedStep& step : steps)
    table.add({formatted("{:.3f}", step.ms), percent(step.ms / total),
               step.macs > 0 ? formatted("{:.0f}", step.macs / step.ms / 1e6) : "", step.op, step.dtype, step.kernel,
               step.output, node_summary(step)});
  print_section("Steps", table);
}

std::string place_of(const LayerDifference& layer) {
  return layer.layer == layer.node || layer.layer.empty() ? layer.node
                                                          : formatted("{} (the layer {})", layer.node, layer.layer);
}

void print_layers(const Comparison& comparison) {
  print_line();
  if (comparison.layers.empty()) return print_line("The models have no inner values that pair up.");
  const std::optional<LayerDifference>& first = comparison.first_difference;
  if (!first) return print("They agree on all {} that both have.", counted(comparison.layers.size(), "value"));
  if (const std::optional<LayerDifference>& jump = comparison.first_jump) {
    print("They part at {}, where the error jumps: from {} to {}.", place_of(*jump), decibels(jump->before_db),
          decibels(jump->snr_db));
    if (jump->value != first->value)
      print("They first differ at {}, with {}.", place_of(*first), decibels(first->snr_db));
  } else {
    print("They part at {}, with {}. The error does not jump at any one layer.", place_of(*first),
          decibels(first->snr_db));
  }
  Table table("lrlr");
  for (const LayerDifference& jump : comparison.jumps)
    table.add({place_of(jump), decibels(jump.before_db), "->", decibels(jump.snr_db)});
  if (!comparison.jumps.empty()) print_section("Where the error grows most", table);
}

void print_errors(const QuantizeReport& report) {
  if (report.outputs.empty()) return;
  const std::vector<OutputError> errors =
      report.outputs.size() > most_rows ? worst_outputs_first(report) : report.outputs;
  Table table("ll");
  for (const OutputError& error : errors | std::views::take(most_rows)) table.add({error.name, describe(error)});
  print_section(formatted("Error against float, on {}", describe_checked_samples(report)), table);
  print_rest(errors.size(), "with less error");
}

void print_samples(const DataReport& report) {
  if (report.inputs.empty()) return;
  Table table("ll");
  for (const InputSummary& input : report.inputs | std::views::take(most_rows))
    table.add({input.name, describe_input(input)});
  print_section("Samples", table);
  print_rest(report.inputs.size(), "inputs too");
  if (report.float_confidence) print("  The float model has {}", describe_classes(report));
}

void print_float_layers(std::vector<FloatLayer> layers) {
  if (layers.size() > most_rows) std::ranges::stable_sort(layers, std::greater{}, &FloatLayer::share);
  Table table("lrl");
  for (const FloatLayer& layer : layers | std::views::take(most_rows))
    table.add({layer.node, percent(layer.share), layer.reason});
  print_section(layers.empty() ? "No layer stayed float." : "Stayed float, with their share of the multiply-adds",
                table);
  print_rest(layers.size(), "all smaller");
}

void print_plan(std::span<const StepInfo> steps, std::span<const Declined> declined) {
  Table table("rlllrlll");
  table.add({"", "op", "type", "kernel", "multiply-adds", "output", "nodes", "fusions"});
  int64_t number = 0;
  for (const StepInfo& step : steps)
    table.add({std::to_string(++number), step.op, step.dtype, step.kernel,
               step.macs > 0 ? with_prefix(step.macs, "") : "", step.output, node_summary(step), join(step.fusions)});
  print_section("Plan", table);

  Table reasons("lll");
  for (const Declined& fusion : declined) reasons.add({fusion.fusion, fusion.node, fusion.reason});
  if (!declined.empty()) print_section("Declined fusions", reasons);
}

}  // namespace

void print_text(const Arguments& arguments, const QuantizeReport& report) {
  const Verdict verdict = verdict_on(report);
  print("{}. {}", verdict.headline, verdict.detail);
  for (const std::string& warning : report.warnings) print("Warning: {}", warning);
  print_line();
  print("Wrote {}, {}", arguments.output.string(),
        report.calibration_samples > 0 ? "calibrated on " + counted(report.calibration_samples, "sample")
                                       : "without calibration");
  Table summary("ll");
  summary.add({"INT8", formatted("{} of the multiply-adds, in {}", percent(report.int8_share),
                                 counted(report.int8_layers, "layer"))});
  summary.add({"Size", with_prefix(report.float_bytes, "B") + " -> " + with_prefix(report.int8_bytes, "B")});
  if (const std::optional<double> speedup = report.speedup())
    summary.add({"Time", formatted("{} -> {}, a speed-up of {:.2f}x", milliseconds(report.float_ms.value_or(0)),
                                   milliseconds(report.int8_ms.value_or(0)), *speedup)});
  summary.print();
  print_errors(report);
  print_samples(report);
  print_float_layers(report.float_layers);
  print_notes(report.notes);
  if (arguments.report.empty()) return;
  print_line();
  print("The full report is in {}", arguments.report.string());
}

void print_text(const Arguments& arguments, const RunResult& result) {
  for (const Prediction& prediction : result.predictions) {
    print_line(prediction.source);
    Table table("rrl");
    for (const Prediction::Class& entry : prediction.top)
      table.add({percent(entry.score), std::to_string(entry.index), entry.name});
    table.print();
  }
  if (result.predictions.empty()) {
    print("Outputs for {}", counted(result.samples, "sample"));
    Table table("lll");
    for (const OutputSummary& output : result.outputs)
      table.add({output.name, to_string(Type{output.dtype, to_dims(output.shape)}),
                 output.min <= output.max
                     ? formatted("from {:.4g} to {:.4g}, mean {:.4g}", output.min, output.max, output.mean)
                     : ""});
    table.print();
  }
  if (!arguments.output.empty()) print("Wrote {}", arguments.output.string());
}

void print_text(const Arguments& arguments, const Benchmark& benchmark) {
  const Latency& latency = benchmark.latency_ms;
  print("{}, {} on {} ({})", arguments.model.string(), counted(benchmark.runs, "run"),
        counted(benchmark.threads, "thread"), benchmark.isa);
  Table table("ll");
  for (const Port& input : benchmark.inputs) table.add({"Input", formatted("{} {}", input.name, input.type)});
  table.add({"Latency", formatted("median {}, p90 {}, p99 {}, best {}", milliseconds(latency.p50),
                                  milliseconds(latency.p90), milliseconds(latency.p99), milliseconds(latency.min))});
  table.add({"Throughput", formatted("{:.1f} samples/s", benchmark.samples_per_second)});
  table.add({"Compute", formatted("{:.0f} GMAC/s, {} of this machine's INT8 peak of {:.0f}", benchmark.gmacs,
                                  percent(benchmark.share_of_peak()), benchmark.peak_gmacs)});
  table.add({"Load", formatted("{}, and {} for the first run", milliseconds(benchmark.load_ms),
                               milliseconds(benchmark.first_run_ms))});
  table.add({"Memory", with_prefix(benchmark.peak_memory_bytes, "B") + " at the peak"});
  table.print();
  if (!benchmark.steps.empty()) print_profile(benchmark.steps);
}

void print_text(const Arguments& arguments, const Evaluation& evaluation) {
  print("Evaluated on {}", counted(evaluation.samples, "sample"));
  Table accuracy("lll");
  for (size_t i = 0; i < evaluation.accuracy.size(); ++i)
    accuracy.add({(i == 0 ? arguments.model : arguments.other_model).string(),
                  formatted("top-1 {:.2f}%", 100 * evaluation.accuracy[i].top1),
                  formatted("top-5 {:.2f}%", 100 * evaluation.accuracy[i].top5)});
  accuracy.print();
  if (const std::optional<Comparison>& comparison = evaluation.comparison) {
    Table outputs("ll");
    for (const OutputDifference& output : comparison->outputs)
      outputs.add({output.name, formatted("signal to noise {}, largest difference {:.3g}", decibels(output.snr_db),
                                          output.max_difference)});
    print_section(formatted("{} against {}", arguments.other_model.string(), arguments.model.string()), outputs);
    if (comparison->top1_agreement)
      print("  Same top class on {} of the samples", percent(*comparison->top1_agreement));
    print_layers(*comparison);
  }
  print_notes(evaluation.notes);
}

void print_text(const Arguments& arguments, const Inspection& inspection) {
  if (inspection.dot) return print_verbatim(*inspection.dot);
  print("{}, {}", arguments.model.string(), with_prefix(inspection.file_bytes, "B"));
  if (!inspection.image_options.empty()) print("Images: {}", inspection.image_options);
  print_section("Inputs", port_table(inspection.inputs));
  print_section("Outputs", port_table(inspection.outputs));
  Table operators("lr");
  for (const auto& [name, count] : inspection.operators) operators.add({name, std::to_string(count)});
  print_section("Operators", operators);
  if (inspection.steps) print_plan(*inspection.steps, inspection.declined);
}

void print_text(const Arguments& arguments, const Conversion& conversion) {
  print("Wrote {}, {}", arguments.output.string(), with_prefix(conversion.file_bytes, "B"));
  print_section("Inputs", port_table(conversion.inputs));
  print_section("Outputs", port_table(conversion.outputs));
}

}  // namespace qfuse::cli
