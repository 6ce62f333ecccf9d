#pragma once

#include <chrono>
#include <map>
#include <tuple>

#include "runtime/step_info.hpp"

namespace qfuse {

/// The steps that a run took. One that a loop repeats is listed once, with the sums of its time and multiply-adds.
class Trace {
 public:
  std::vector<StepInfo> steps;
  std::vector<double> seconds;

  /// `owner` and `index` tell one step from another.
  void add(const void* owner, size_t index, const StepInfo& step, double step_seconds) {
    const auto [entry, is_new] = positions_.try_emplace({owner, index, step.op}, steps.size());
    if (is_new) {
      steps.push_back(step);
      seconds.push_back(step_seconds);
    } else {
      steps[entry->second].macs += step.macs;
      seconds[entry->second] += step_seconds;
    }
  }

  template <class Work>
  static double time(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::map<std::tuple<const void*, size_t, std::string>, size_t> positions_;
};

}  // namespace qfuse
