#include "base/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace qfuse {
namespace {

bool runs_each_task_once(int64_t tasks, int threads) {
  std::vector<std::atomic<int>> runs(tasks);
  parallel_for(tasks, threads, [&](int64_t task) { ++runs[task]; });
  return std::ranges::all_of(runs, [](const std::atomic<int>& count) { return count == 1; });
}

/// Two tasks that wait for each other finish in time only if a worker takes one.
bool a_worker_helps() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  std::atomic<int> started = 0;
  std::atomic<int> met = 0;
  parallel_for(2, 2, [&](int64_t) {
    for (++started; started < 2 && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
    met += started == 2 ? 1 : 0;
  });
  return met == 2;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int64_t tasks : {0, 1, 2, 3, 7, 64, 10007})
    for (const int threads : {1, 2, 3, 100})
      EXPECT_TRUE(runs_each_task_once(tasks, threads)) << tasks << " on " << threads;
}

TEST(ThreadPool, RangesCoverEverythingOnceAndStartAtTheGrain) {
  for (const int64_t size : {0, 1, 15, 16, 17, 1000}) {
    std::vector<std::atomic<int>> visits(size);
    const auto visit = [&](Range range) {
      EXPECT_EQ(range.begin % 16, 0);
      for (int64_t index = range.begin; index < range.end; ++index) ++visits[index];
    };
    parallel_ranges(size, 3, visit, 16);
    for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
  }
}

TEST(ThreadPool, WakesSleepingWorkers) {
  if (available_threads() < 2) GTEST_SKIP() << "needs two cores";
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(a_worker_helps());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  std::vector<std::jthread> callers(40);
  for (std::jthread& caller : callers)
    caller = std::jthread([] {
      for (int round = 0; round < 300; ++round) ASSERT_TRUE(runs_each_task_once(round % 23, 4));
    });
}

TEST(ThreadPool, NestedCallsStayOnTheirThread) {
  std::atomic<int> at_home = 0;
  parallel_for(8, 4, [&](int64_t) {
    const std::thread::id outer = std::this_thread::get_id();
    parallel_for(50, 4, [&](int64_t) { at_home += std::this_thread::get_id() == outer ? 1 : 0; });
  });
  EXPECT_EQ(at_home, 8 * 50);
  EXPECT_FALSE(in_parallel());
}

TEST(ThreadPool, RethrowsAndKeepsWorking) {
  for (int64_t failing = 0; failing < 16; ++failing) {
    EXPECT_THROW(parallel_for(16, 4, [&](int64_t task) { require(task != failing, "failed"); }), Error);
    EXPECT_TRUE(runs_each_task_once(16, 4));
  }
}

TEST(ThreadPool, WorksInAForkedChild) {
  ASSERT_TRUE(runs_each_task_once(100, 4));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(30);
    _exit(runs_each_task_once(100, 4) && (available_threads() < 2 || a_worker_helps()) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace qfuse
