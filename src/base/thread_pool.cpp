#include "base/thread_pool.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/cpu.hpp"
#include "base/memory.hpp"

namespace qfuse {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto spin_time = std::chrono::milliseconds(1);
constexpr int spins_per_check = 256;

thread_local bool inside_task = false;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Leaves the line in the other cores' caches if the value is the same.
void update(std::atomic<int>& field, int value) {
  if (field.load(std::memory_order_relaxed) != value) field.store(value, std::memory_order_relaxed);
}

/// One thread's share of a job. Its owner takes from the front and thieves from the back.
class alignas(cache_line) Share {
 public:
  void assign(Range tasks, detail::Task task, const void* context) {
    task_ = task;
    context_ = context;
    state_.store(pack(tasks));
  }
  bool empty() const { return unpack(state_.load()).size() <= 0; }

  std::optional<int64_t> take(bool front) {
    uint64_t state = state_.load();
    for (Range left = unpack(state); left.size() > 0; left = unpack(state)) {
      const int64_t task = front ? left.begin++ : --left.end;
      if (state_.compare_exchange_weak(state, pack(left))) return task;
    }
    return std::nullopt;
  }

  /// Only for a task that the caller has taken, which keeps the job from ending.
  void run(int64_t index) const {
    // What the task refers to lies just above it on the stack of the job's caller. Each line would be a miss in turn.
    for (int64_t line = 1; line <= 4; ++line)
      __builtin_prefetch(static_cast<const char*>(context_) + line * cache_line);
    task_(context_, index);
  }

 private:
  static uint64_t pack(Range range) { return static_cast<uint64_t>(range.begin << 32 | range.end); }
  static Range unpack(uint64_t state) { return {static_cast<int64_t>(state >> 32), static_cast<uint32_t>(state)}; }

  std::atomic<uint64_t> state_ = 0;
  // In the line that the owner polls, so that they arrive with the news.
  detail::Task task_ = nullptr;
  const void* context_ = nullptr;
};

/// Jobs are reused and never freed, so a worker may look at one at any time: the caller need not wait for workers.
struct Job {
  alignas(cache_line) std::atomic<bool> in_use = false;
  alignas(cache_line) std::atomic<int64_t> unfinished = 0;
  alignas(cache_line) std::atomic<int> first_worker = 0;
  std::atomic<int> threads = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  std::vector<Share> shares;  // One for each worker, then the caller's.
};

class Pool {
 public:
  explicit Pool(int workers) : workers_(workers), sleepers_(workers) {
    for (Job& job : jobs_) job.shares = std::vector<Share>(workers + 1);
  }

  void start() {
    // Signals are for the host's own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int worker = 0; worker < workers_; ++worker) std::thread([this, worker] { serve(worker); }).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a missing worker's share is stolen.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  /// Returns false, having run nothing, if every job is in use.
  bool run(int64_t tasks, int threads, detail::Task task, const void* context) {
    int index = 0;
    while (index < max_jobs && jobs_[index].in_use.exchange(true, std::memory_order_acquire)) ++index;
    if (index == max_jobs) return false;
    for (int seen = jobs_seen_; seen <= index && !jobs_seen_.compare_exchange_weak(seen, index + 1);) {
    }

    Job& job = jobs_[index];

    job.unfinished.store(tasks, std::memory_order_relaxed);
    update(job.threads, threads);
    // Callers that overlap get different workers, as far as there are enough.
    update(job.first_worker, index * (threads - 1) % workers_);
    for (int member = threads - 1; member >= 0; --member) {
      const int share = share_of(job, member);
      job.shares[share].assign(split_evenly(tasks, threads, member), task, context);
      if (member > 0) wake(share);
    }

    work_on(job, workers_);
    for (int spins = 0; job.unfinished.load(std::memory_order_acquire) > 0; ++spins)
      spins < 64 * spins_per_check ? relax() : std::this_thread::yield();

    std::exception_ptr failure;
    if (job.failed) {
      failure = std::exchange(job.failure, nullptr);
      job.failed = false;
    }
    job.in_use.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  static constexpr int max_jobs = 32;
  struct alignas(cache_line) Sleeper {
    std::atomic<int> asleep = 0;
  };

  int share_of(const Job& job, int member) const {
    return member == 0 ? workers_ : (job.first_worker.load(std::memory_order_relaxed) + member - 1) % workers_;
  }

  void wake(int worker) {
    std::atomic<int>& asleep = sleepers_[worker].asleep;
    if (asleep.load() != 0 && asleep.exchange(0) != 0) asleep.notify_one();
  }

  void work_on(Job& job, int own) {
    int64_t done = 0;
    const auto drain = [&](int share) {
      for (; const std::optional<int64_t> index = job.shares[share].take(share == own); ++done) {
        try {
          job.shares[share].run(*index);
        } catch (...) {
          if (!job.failed.exchange(true)) job.failure = std::current_exception();
        }
      }
    };
    inside_task = true;
    drain(own);
    // A worker that came too late must not steal: the job may be another one by now.
    if (done > 0 || own == workers_) {
      const int threads = job.threads.load(std::memory_order_relaxed);
      for (int member = 0; member < threads; ++member) drain(share_of(job, (own + 1 + member) % threads));
    }
    inside_task = false;
    if (done > 0) job.unfinished.fetch_sub(done, std::memory_order_release);
  }

  Job* job_for(int worker) {
    for (int index = 0, seen = jobs_seen_; index < seen; ++index)
      if (!jobs_[index].shares[worker].empty()) return &jobs_[index];
    return nullptr;
  }

  Job* spin_for_job(int worker) {
    std::optional<Clock::time_point> deadline;
    while (true) {
      for (int spins = 0; spins < spins_per_check; ++spins, relax())
        if (Job* job = job_for(worker)) return job;
      if (!deadline) deadline = Clock::now() + spin_time;
      if (Clock::now() > *deadline) return nullptr;
      std::this_thread::yield();  // The caller may be waiting for this very core.
    }
  }

  [[noreturn]] void serve(int worker) {
    pthread_setname_np(pthread_self(), "qfuse");
    std::atomic<int>& asleep = sleepers_[worker].asleep;
    while (true) {
      while (Job* job = spin_for_job(worker)) work_on(*job, worker);
      asleep = 1;
      if (job_for(worker) == nullptr) asleep.wait(1);
      asleep = 0;
    }
  }

  int workers_;
  std::vector<Sleeper> sleepers_;
  std::atomic<int> jobs_seen_ = 0;
  std::array<Job, max_jobs> jobs_;
};

std::atomic<Pool*> current_pool = nullptr;

// A forked child has none of the workers, so it abandons the pool and starts its own.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>(available_threads() - 1);
  if (!current_pool.compare_exchange_strong(existing, fresh.get())) return *existing;
  fresh->start();
  return *fresh.release();
}

}  // namespace

int available_threads() {
  static const int count = usable_cores();
  return count;
}

bool in_parallel() { return inside_task; }

void detail::run_on_pool(int64_t tasks, int threads, Task task, const void* context) {
  threads = static_cast<int>(std::min<int64_t>({threads, tasks, available_threads()}));
  if (threads > 1 && !inside_task && pool().run(tasks, threads, task, context)) return;
  for (int64_t index = 0; index < tasks; ++index) task(context, index);
}

}  // namespace qfuse
