#pragma once

#include <utility>

#include "base/thread_pool.hpp"

namespace qfuse {

/// Lends threads to the plain evaluations that the calling thread runs while it lives. Without one, they have one.
class ThreadBudget {
 public:
  explicit ThreadBudget(int threads) : before_(std::exchange(current(), threads)) {}
  ~ThreadBudget() { current() = before_; }
  ThreadBudget(const ThreadBudget&) = delete;
  ThreadBudget& operator=(const ThreadBudget&) = delete;

  static int threads() { return current(); }

 private:
  static int& current() {
    thread_local int threads = 1;
    return threads;
  }

  int before_;
};

/// Calls `task(range)` on pieces of [0, items), on as many of the budget's threads as pay. `cost` is the number of
/// elements that one item touches.
template <class Task>
void share_out(int64_t items, int64_t cost, const Task& task, int64_t grain = 1) {
  constexpr int64_t elements_per_thread = 16 << 10;
  const int64_t items_per_thread = ceil_div(elements_per_thread, std::max<int64_t>(cost, 1));
  parallel_ranges(items, threads_for(items, items_per_thread, ThreadBudget::threads()), task, grain);
}

}  // namespace qfuse
