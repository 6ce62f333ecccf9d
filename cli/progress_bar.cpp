#include "progress_bar.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "api/printable.hpp"
#include "base/text.hpp"

namespace qfuse::cli {
namespace {

constexpr double seconds_between_redraws = 0.1;
constexpr double seconds_between_log_lines = 5;
constexpr const char* clear_line = "\r\x1b[K";

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string bar(int64_t done, int64_t total, double seconds) {
  constexpr int64_t width = 30;
  const int64_t filled = std::clamp<int64_t>(width * done / total, 0, width);
  std::string text = formatted("[{:<{}}] {}/{}", std::string(filled, '='), width, done, total);
  if (seconds > 1 && done > 0) text += formatted(", {:.0f} s left", seconds * (total - done) / done);
  return text;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_ && !stage_.empty()) std::fputs(clear_line, stderr);
}

Progress ProgressBar::callback() { return std::bind_front(&ProgressBar::update, this); }

void ProgressBar::update(std::string_view stage, int64_t done, std::optional<int64_t> total) {
  const bool starts = stage != stage_;
  if (starts) {
    stage_ = stage;
    in_stage_ = {};
  }
  const double pause = on_terminal_ ? seconds_between_redraws : seconds_between_log_lines;
  const bool ends = done == total;
  // A stage that is over at its first report is not worth a line.
  if (starts ? ends : !ends && since_shown_.seconds() < pause) return;
  since_shown_ = {};

  const std::string name = printable(stage);
  if (on_terminal_) {
    const std::string state = total > 0 ? bar(done, *total, in_stage_.seconds()) : std::to_string(done);
    // A line that wraps could not be redrawn.
    std::fprintf(stderr, "%s%s", clear_line, formatted("{} {}", name, state).substr(0, terminal_width() - 1).c_str());
  } else {
    std::fputs(formatted("{}: {}{}\n", name, done, total ? formatted("/{}", *total) : "").c_str(), stderr);
  }
}

}  // namespace qfuse::cli
