#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "api/model.hpp"
#include "base/progress.hpp"

namespace qfuse {

struct BenchOptions {
  double seconds = 2;
  /// Replaces `seconds`.
  std::optional<int64_t> runs{};
  bool profile = false;
  Progress progress{};
};

struct Latency {
  double min = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
  double mean = 0;
};

struct TimedStep : StepInfo {
  /// The mean over the profiled runs.
  double ms = 0;
};

struct Benchmark {
  /// With the shapes that were run.
  std::vector<Port> inputs{};
  int threads = 0;
  std::string isa{};
  int64_t runs = 0;
  Latency latency_ms{};
  double samples_per_second = 0;
  double load_ms = 0;
  /// It includes planning and packing the weights.
  double first_run_ms = 0;
  /// The process's largest resident size.
  int64_t peak_memory_bytes = 0;
  int64_t macs = 0;
  /// Billions of multiply-adds per second: the model's at the median latency, and the machine's best in INT8.
  double gmacs = 0;
  double peak_gmacs = 0;
  /// Only with `BenchOptions::profile`.
  std::vector<TimedStep> steps{};

  double share_of_peak() const { return gmacs / peak_gmacs; }
};

/// Loads a model and times it on made-up inputs.
Benchmark bench(const std::filesystem::path& path, const LoadOptions& load_options, const BenchOptions& options = {});

}  // namespace qfuse
