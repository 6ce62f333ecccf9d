#include <algorithm>
#include <cstdio>
#include <system_error>

#include "api/examples.hpp"
#include "api/source.hpp"
#include "arguments.hpp"
#include "base/files.hpp"
#include "output.hpp"
#include "progress_bar.hpp"
#include "ranges_file.hpp"
#include "terminal.hpp"

namespace qfuse::cli {
namespace {

namespace fs = std::filesystem;

/// Any .params file beside the model counts, because without --params the reader chooses among them.
bool overwrites_weights(const Arguments& arguments, const fs::path& output) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(absolute(arguments.model).parent_path(), absent))
    if (entry.path().extension() == ".params" && equivalent(entry.path(), output, absent)) return true;
  return false;
}

void check_output(const Arguments& arguments, const fs::path& output) {
  std::error_code absent;
  const auto is_output = [&](const auto& path) { return fs::equivalent(path, output, absent); };
  require(!is_output(arguments.model), "{} is the input model; write to another file", output.string());
  require(!is_output(arguments.load.params) && !overwrites_weights(arguments, output),
          "{} holds a checkpoint's weights; write to another file", output.string());
  const std::vector lists{arguments.ranges, arguments.run.class_names, arguments.quantize.labels,
                          arguments.quantize.class_names};
  for (const auto* inputs : {&arguments.data.paths, &arguments.validation, &lists})
    require(std::ranges::none_of(*inputs, is_output), "{} is an input; write to another file", output.string());
  require_writable(output);
}

void check_report(const Arguments& arguments) {
  check_output(arguments, arguments.report);
  // Neither need exist yet.
  const auto place = [](const fs::path& path) { return weakly_canonical(absolute(link_target(path))); };
  for (const fs::path& model : {arguments.output, fs::path(arguments.output) += ".data"})
    require(place(model) != place(arguments.report),
            "{} is where the INT8 model goes; write the report to another file", arguments.report.string());
  ReportFiles::check(arguments.report);
}

QuantizeReport quantize_and_save(const Arguments& arguments, const Progress& progress) {
  const bool writes_report = !arguments.report.empty();
  check_output(arguments, arguments.output);
  if (writes_report) check_report(arguments);
  QuantizeJob options = arguments.quantize;
  options.progress = progress;
  options.measures_layers = writes_report;
  if (!arguments.ranges.empty()) options.ranges = read_ranges(arguments.ranges);
  DataSet example = arguments.data;
  if (example.paths.empty()) example.paths = arguments.validation;
  const Model model = load_for(arguments.model, arguments.load, example);
  require_not_data_of(model, arguments.output);
  require_not_data_of(model, arguments.report);
  QuantizedModel result = quantize(model, arguments.data, arguments.validation, std::move(options));
  result.model.save(arguments.output, arguments.external_data);
  result.report.output = arguments.output.string();
  if (writes_report) ReportFiles::of(result.report).save(arguments.report);
  return result.report;
}

RunResult run_model(const Arguments& arguments, const Progress& progress) {
  if (!arguments.output.empty()) check_output(arguments, arguments.output);
  RunOptions options = arguments.run;
  options.output = arguments.output;
  options.progress = progress;
  const Model model = load_for(arguments.model, arguments.load, arguments.data);
  require_not_data_of(model, arguments.output);
  return run(model, arguments.data, options);
}

Benchmark bench_model(const Arguments& arguments, const Progress& progress) {
  BenchOptions options = arguments.bench;
  options.progress = progress;
  return bench(arguments.model, arguments.load, options);
}

Evaluation evaluate_models(const Arguments& arguments, const Progress& progress) {
  LoadOptions first = arguments.load;
  LoadOptions other = arguments.load;
  other.params = arguments.other_params;
  if (other.params.empty() && !is_mxnet_symbol(arguments.model) && is_mxnet_symbol(arguments.other_model))
    std::swap(first.params, other.params);
  std::vector<Model> models{load_for(arguments.model, first, arguments.data)};
  if (!arguments.other_model.empty()) models.push_back(load_for(arguments.other_model, other, arguments.data));
  EvalOptions options = arguments.eval;
  options.progress = progress;
  return evaluate(models, arguments.data, options);
}

Inspection inspect_model(const Arguments& arguments, const Progress& /*progress*/) {
  return inspect(Model::load(arguments.model, arguments.load), arguments.inspect);
}

Conversion convert_model(const Arguments& arguments, const Progress& /*progress*/) {
  check_output(arguments, arguments.output);
  return convert(Model::load(arguments.model, arguments.load), arguments.output, arguments.external_data);
}

template <class Job>
void perform(const Arguments& arguments, const Job& job) {
  const auto result = job(arguments, ProgressBar().callback());  // The bar is gone before the result is printed.
  arguments.json ? print_json(arguments, result) : print_text(arguments, result);
  require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to standard output");
}

void dispatch(const Arguments& arguments) {
  // clang-format off
  switch (arguments.command) {
    case Command::quantize: return perform(arguments, quantize_and_save);
    case Command::run: return perform(arguments, run_model);
    case Command::bench: return perform(arguments, bench_model);
    case Command::eval: return perform(arguments, evaluate_models);
    case Command::inspect: return perform(arguments, inspect_model);
    case Command::convert: return perform(arguments, convert_model);
  }
  // clang-format on
}

}  // namespace
}  // namespace qfuse::cli

int main(int argc, char** argv) {
  using namespace qfuse::cli;
  const std::variant<Arguments, ExitStatus> parsed = parse_arguments(argc, argv);
  if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
  try {
    dispatch(std::get<Arguments>(parsed));
    return success;
  } catch (const std::exception& error) {
    print_error(error.what());
    return failed_job;
  }
}
