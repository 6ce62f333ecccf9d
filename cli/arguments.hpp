#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "api/bench.hpp"
#include "api/convert.hpp"
#include "api/eval.hpp"
#include "api/inspect.hpp"
#include "api/quantize.hpp"
#include "api/run.hpp"

namespace qfuse::cli {

enum class Command : uint8_t { quantize, run, bench, eval, inspect, convert };

enum ExitStatus : uint8_t { success = 0, failed_job = 1, wrong_call = 2 };

struct Arguments {
  Command command = Command::inspect;
  std::filesystem::path model;
  /// The second model of `eval`. May be empty.
  std::filesystem::path other_model;
  std::filesystem::path other_params;
  LoadOptions load;
  DataSet data;
  std::vector<std::filesystem::path> validation;
  std::filesystem::path ranges;
  std::filesystem::path output;
  std::filesystem::path report;
  bool external_data = false;
  bool json = false;

  QuantizeJob quantize;
  RunOptions run;
  BenchOptions bench;
  EvalOptions eval;
  InspectOptions inspect;
};

/// Gives an exit status instead where it has printed help, the version or what is wrong with the call.
std::variant<Arguments, ExitStatus> parse_arguments(int count, const char* const* words);

}  // namespace qfuse::cli
