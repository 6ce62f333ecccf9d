#include "api/bench.hpp"

#include <fstream>
#include <numeric>
#include <random>
#include <utility>

#include "api/boundary.hpp"
#include "api/shapes.hpp"
#include "api/statistics.hpp"
#include "api/timing.hpp"
#include "base/cpu.hpp"
#include "base/float16.hpp"
#include "kernels/peak.hpp"

namespace qfuse {
namespace {

/// Noise for what may be pixels or features. Other integers are ones, which suit both masks and indices.
Tensor made_up_input(DType dtype, const Shape& shape) {
  if (is_16_bit_float(dtype)) return narrowed(made_up_input(DType::f32, shape), dtype);
  Tensor tensor(dtype, shape);
  std::minstd_rand random;
  std::uniform_real_distribution<float> unit;
  with_type(dtype, [&]<class T>(T) {
    for (T& element : tensor.elements<T>())
      element = static_cast<T>(is_float(dtype) ? unit(random) : dtype == DType::u8 ? 255 * unit(random) : 1);
  });
  return tensor;
}

/// From /proc, because getrusage's figure starts at that of the parent process.
int64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  int64_t kibibytes = 0;
  while (status >> word && word != "VmHWM:") continue;
  status >> kibibytes;
  return kibibytes * 1024;
}

/// The milliseconds of each call of `work`, for as long as `options` say.
template <class Work>
std::vector<double> time_runs(std::string_view stage, const BenchOptions& options, const Work& work) {
  constexpr int64_t steps = 100;
  std::vector<double> times;
  const Stopwatch watch;
  for (int64_t shown = 0; shown < steps;) {
    times.push_back(1000 * seconds_of(work));
    const double share = options.runs ? static_cast<double>(times.size()) / static_cast<double>(*options.runs)
                                      : watch.seconds() / options.seconds;
    const auto done = static_cast<int64_t>(std::min(share, 1.0) * steps);
    if (std::exchange(shown, done) != done && options.progress) options.progress(stage, done, steps);
  }
  return times;
}

Latency summarize(const std::vector<double>& times) {
  return {quantile(times, 0),    quantile(times, 0.5), quantile(times, 0.9),
          quantile(times, 0.99), quantile(times, 1),   std::reduce(times.begin(), times.end()) / std::ssize(times)};
}

/// In runs of its own, because reading the clock around each step costs time.
std::vector<TimedStep> profile(const Model& model, Tensors inputs, const BenchOptions& options) {
  const std::vector<StepInfo> plan = model.plan(inputs);
  std::vector<double> seconds(plan.size());
  const int64_t runs =
      std::ssize(time_runs("profiling", options, [&] { model.run(inputs, {.step_seconds = &seconds}); }));
  std::vector<TimedStep> steps;
  steps.reserve(plan.size());
  for (size_t i = 0; i < plan.size(); ++i) steps.push_back({plan[i], 1000 * seconds[i] / runs});
  return steps;
}

Benchmark measure(const std::filesystem::path& path, const LoadOptions& load_options, const BenchOptions& options) {
  require(options.seconds > 0 && options.runs.value_or(1) > 0, "a benchmark needs a positive time or number of runs");
  const Stopwatch loading;
  const Model model = Model::load(path, load_options);
  Benchmark result{.inputs = model.inputs(),
                   .threads = model.threads(),
                   .isa = std::string(to_string(active_isa())),
                   .load_ms = 1000 * loading.seconds()};

  std::vector<Tensor> inputs;
  for (const Shape& shape : input_shapes(model)) {
    Type& type = result.inputs[inputs.size()].type;
    type = type_of(inputs.emplace_back(made_up_input(type.dtype, shape)));
  }
  const auto run = [&] { model.run(inputs); };
  result.first_run_ms = 1000 * seconds_of(run);
  result.peak_memory_bytes = peak_memory_bytes();  // Before our own list of times grows.
  time_runs("warming up", {.seconds = std::min(options.seconds / 10, 0.2)}, run);

  const std::vector<double> times = time_runs("timing", options, run);
  result.runs = std::ssize(times);
  result.latency_ms = summarize(times);
  const int64_t batch = batch_axis(result.inputs).value_or(1).value();
  result.samples_per_second = 1000.0 * batch / result.latency_ms.mean;
  for (const StepInfo& step : model.plan(inputs)) result.macs += step.macs;
  result.gmacs = result.macs / result.latency_ms.p50 / 1e6;
  result.peak_gmacs = kernels::measure_peak(model.threads()) / 1e9;
  if (options.profile) result.steps = profile(model, inputs, options);
  return result;
}

}  // namespace

Benchmark bench(const std::filesystem::path& path, const LoadOptions& load_options, const BenchOptions& options) {
  return with_plain_errors([&] { return measure(path, load_options, options); });
}

}  // namespace qfuse
