#pragma once

#include <optional>
#include <string>

#include "api/timing.hpp"
#include "base/progress.hpp"

namespace qfuse::cli {

/// Shows a job's stages on standard error: one line that is redrawn on a terminal, and a few plain lines in a log.
class ProgressBar {
 public:
  ProgressBar();
  /// Leaves the terminal's line empty, for the result or an error.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Valid as long as the bar is.
  Progress callback();

 private:
  void update(std::string_view stage, int64_t done, std::optional<int64_t> total);

  bool on_terminal_;
  std::string stage_;
  Stopwatch in_stage_;
  Stopwatch since_shown_;
};

}  // namespace qfuse::cli
