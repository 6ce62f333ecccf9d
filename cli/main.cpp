#include <algorithm>
#include <cstdio>
#include <system_error>

#include "arguments.hpp"
#include "base/files.hpp"
#include "output.hpp"
#include "progress_bar.hpp"
#include "terminal.hpp"

namespace qfuse::cli {
namespace {

void check_output(const Arguments& arguments) {
  std::error_code absent;
  const auto is_output = [&](const auto& path) { return std::filesystem::equivalent(path, arguments.output, absent); };
  require(!is_output(arguments.model), "{} is the input model; write to another file", arguments.output.string());
  require(std::ranges::none_of(arguments.data.paths, is_output), "{} is an input; write to another file",
          arguments.output.string());
  require_writable(arguments.output);
}

QuantizeReport quantize_and_save(const Arguments& arguments, const Progress& progress) {
  check_output(arguments);
  QuantizeOptions options = arguments.quantize;
  options.progress = progress;
  const Model model = Model::load(arguments.model, arguments.load);
  const QuantizedModel result = quantize(model, arguments.data, arguments.validation, std::move(options));
  result.model.save(arguments.output);
  return result.report;
}

RunResult run_model(const Arguments& arguments, const Progress& progress) {
  if (!arguments.output.empty()) check_output(arguments);
  RunOptions options = arguments.run;
  options.output = arguments.output;
  options.progress = progress;
  return run(Model::load(arguments.model, arguments.load), arguments.data, options);
}

Benchmark bench_model(const Arguments& arguments, const Progress& progress) {
  BenchOptions options = arguments.bench;
  options.progress = progress;
  return bench(arguments.model, arguments.load, options);
}

Evaluation evaluate_models(const Arguments& arguments, const Progress& progress) {
  std::vector<Model> models{Model::load(arguments.model, arguments.load)};
  if (!arguments.other_model.empty()) models.push_back(Model::load(arguments.other_model, arguments.load));
  EvalOptions options = arguments.eval;
  options.progress = progress;
  return evaluate(models, arguments.data, options);
}

Inspection inspect_model(const Arguments& arguments, const Progress& /*progress*/) {
  return inspect(Model::load(arguments.model, arguments.load), arguments.inspect);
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
