#pragma once

#include <atomic>
#include <chrono>

namespace qfuse {

/// Work that might never end. It lets a host that handles signals itself, as Python does, stop it.
class Interruptible {
 public:
  /// For the whole process. It runs on the thread that started the work, and stops it by throwing.
  static inline std::atomic<void (*)()> check = nullptr;

  /// Calls the check every tenth of a second.
  void poll() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < std::chrono::milliseconds(100)) return;
    last_ = now;
    if (const auto function = check.load()) function();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace qfuse
