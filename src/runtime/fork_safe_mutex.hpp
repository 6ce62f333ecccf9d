#pragma once

#include <list>
#include <mutex>

namespace qfuse {

/// A mutex that `fork` waits for, so that a child never inherits it locked or what it guards half changed. Where one
/// is taken inside another, the outer one must have been made first.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;

  void lock() { mutex_->lock(); }
  void unlock() { mutex_->unlock(); }

 private:
  std::list<std::mutex>::iterator mutex_;
};

}  // namespace qfuse
