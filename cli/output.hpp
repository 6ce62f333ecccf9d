#pragma once

#include "arguments.hpp"

namespace qfuse::cli {

// Each command's result on standard output, for people and for programs.

void print_text(const Arguments& arguments, const QuantizeReport& report);
void print_text(const Arguments& arguments, const RunResult& result);
void print_text(const Arguments& arguments, const Benchmark& benchmark);
void print_text(const Arguments& arguments, const Evaluation& evaluation);
void print_text(const Arguments& arguments, const Inspection& inspection);
void print_text(const Arguments& arguments, const Conversion& conversion);

void print_json(const Arguments& arguments, const QuantizeReport& report);
void print_json(const Arguments& arguments, const RunResult& result);
void print_json(const Arguments& arguments, const Benchmark& benchmark);
void print_json(const Arguments& arguments, const Evaluation& evaluation);
void print_json(const Arguments& arguments, const Inspection& inspection);
void print_json(const Arguments& arguments, const Conversion& conversion);

}  // namespace qfuse::cli
