#include "runtime/fork_safe_mutex.hpp"

#include <pthread.h>

namespace qfuse {
namespace {

struct Registry {
  std::mutex guard;
  std::list<std::mutex> mutexes;  // The oldest first.
};

Registry& registry() {
  // Never destroyed: a model may outlive the statics.
  static auto* const all = new Registry;
  return *all;
}

void lock_all() {
  registry().guard.lock();
  for (std::mutex& mutex : registry().mutexes) mutex.lock();
}

void unlock_all() {
  for (std::mutex& mutex : registry().mutexes) mutex.unlock();
  registry().guard.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(registry().guard);
  mutex_ = registry().mutexes.emplace(registry().mutexes.end());
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(registry().guard);
  registry().mutexes.erase(mutex_);
}

}  // namespace qfuse
