#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.hpp"

namespace qfuse {

/// The size of the process's one pool, counting the caller: what the affinity mask and the cgroup quota allow.
int available_threads();

/// Whether the calling thread is inside a task, where a further `parallel_for` runs on that thread alone.
bool in_parallel();

namespace detail {
using Task = void (*)(const void* context, int64_t index);
void run_on_pool(int64_t tasks, int threads, Task task, const void* context);
}  // namespace detail

/// Calls `task(i)` for each i in [0, tasks), on the caller and up to `threads - 1` workers. Each thread starts on its
/// own contiguous share, the same one in every call, and then steals. The first exception is rethrown.
template <class Task>
void parallel_for(int64_t tasks, int threads, const Task& task) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t index = 0; index < tasks; ++index) task(index);
    return;
  }
  detail::run_on_pool(
      tasks, threads, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task);
}

/// Enough tasks that threads of unequal speed finish together.
constexpr int64_t tasks_for(int threads) { return threads > 1 ? int64_t{4} * threads : 1; }

/// As many of `wanted` as share out evenly, and at least one for each thread.
constexpr int64_t tasks_for(int threads, int64_t wanted) {
  return threads > 1 ? std::max<int64_t>(wanted / threads, 1) * threads : 1;
}

/// Calls `task(range)` on pieces of [0, size) that start at multiples of `grain`.
template <class Task>
void parallel_ranges(int64_t size, int threads, const Task& task, int64_t grain = 1) {
  const int64_t tasks = std::min(ceil_div(size, grain), tasks_for(threads));
  parallel_for(tasks, threads, [&](int64_t index) { task(split_evenly(size, tasks, index, grain)); });
}

/// The same for items that each take `work`, of which a task should have `work_per_task`. Stealing less than that costs
/// more than it saves.
template <class Task>
void parallel_items(int64_t size, int threads, int64_t work, int64_t work_per_task, const Task& task) {
  const int64_t tasks = std::min(size, tasks_for(threads, size * work / work_per_task));
  parallel_for(tasks, threads, [&](int64_t index) { task(split_evenly(size, tasks, index)); });
}

/// As many threads as `work` pays for, up to `limit`.
constexpr int threads_for(int64_t work, int64_t work_per_thread, int limit) {
  return static_cast<int>(std::clamp<int64_t>(work / work_per_thread, 1, limit));
}

}  // namespace qfuse
