#include "api/speed.hpp"

#include <map>

#include "api/statistics.hpp"
#include "api/timing.hpp"

namespace qfuse {
namespace {

constexpr int64_t turns = 4;
constexpr int64_t most_runs_per_turn = 10;
constexpr double seconds_per_turn = 0.04;

class Timer {
 public:
  Timer(const Model& model, Tensors sample)
      : model_(model), sample_(sample), steps_(model.plan(sample)), step_seconds_(steps_.size(), INFINITY) {}

  void take_turn() {
    const Stopwatch turn;
    model_.run(sample_);  // Brings its weights back into the caches.
    for (int64_t run = 0; run < most_runs_per_turn && (run == 0 || turn.seconds() < seconds_per_turn); ++run)
      run_seconds_.push_back(seconds_of([&] { model_.run(sample_); }));
    // In a run of its own, because reading the clock around each step costs time.
    std::vector<double> seconds(steps_.size());
    model_.run(sample_, {.step_seconds = &seconds});
    for (size_t i = 0; i < steps_.size(); ++i) step_seconds_[i] = std::min(step_seconds_[i], seconds[i]);
  }

  double run_ms() const { return 1000 * quantile(run_seconds_, 0.5); }

  /// A step that does the work of several layers, such as attention, is shared out evenly.
  std::vector<std::optional<double>> layer_ms(std::span<const LayerReport> layers) const {
    std::map<std::string_view, size_t> by_name;
    for (size_t i = 0; i < layers.size(); ++i) by_name.emplace(layers[i].node, i);
    std::vector<std::optional<double>> times(layers.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      std::vector<size_t> covered;
      for (const std::string& node : steps_[i].nodes)
        if (by_name.contains(node) && steps_[i].macs > 0) covered.push_back(by_name[node]);
      for (const size_t layer : covered)
        times[layer] = times[layer].value_or(0) + 1000 * step_seconds_[i] / covered.size();
    }
    return times;
  }

 private:
  const Model& model_;
  Tensors sample_;
  std::vector<StepInfo> steps_;
  std::vector<double> step_seconds_;
  std::vector<double> run_seconds_;
};

}  // namespace

void measure_speed(const Model& original, const Model& int8, Tensors sample, const Progress& progress,
                   QuantizeReport& report) {
  Timer before(original, sample);
  Timer after(int8, sample);
  for (int64_t turn = 1; turn <= turns; ++turn) {  // In turns, so that a busy machine slows both alike.
    before.take_turn();
    after.take_turn();
    if (progress) progress("timing", turn, turns);
  }
  report.float_ms = before.run_ms();
  report.int8_ms = after.run_ms();
  const std::vector<std::optional<double>> float_ms = before.layer_ms(report.layers);
  const std::vector<std::optional<double>> int8_ms = after.layer_ms(report.layers);
  for (size_t i = 0; i < report.layers.size(); ++i) report.layer_times[i] = {float_ms[i], int8_ms[i]};
}

}  // namespace qfuse
