#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace qfuse {

inline constexpr int64_t cache_line = 64;

/// Kernels may read this many bytes past the end of a buffer that we allocated. They never write there.
inline constexpr int64_t read_slack = 256;

/// Uninitialised bytes, aligned to a cache line and followed by `read_slack`.
std::shared_ptr<std::byte> allocate(int64_t bytes);

/// The same, on huge pages where the size is worth one and the system allows it.
std::shared_ptr<std::byte> allocate_pages(int64_t bytes);

/// Hands out zeroed, aligned pieces of huge pages, which live as long as the heap. Not thread-safe.
class PageHeap {
 public:
  template <class T>
  std::span<T> take(int64_t count) {
    return {reinterpret_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T)))), static_cast<size_t>(count)};
  }

  template <class T>
  std::span<T> copy(const std::vector<T>& items) {
    const std::span<T> piece = take<T>(std::ssize(items));
    std::ranges::copy(items, piece.begin());
    return piece;
  }

 private:
  std::byte* take_bytes(int64_t bytes);

  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::byte* next_ = nullptr;
  int64_t left_ = 0;
  int64_t taken_ = 0;
};

/// Working memory of the calling thread, valid until its next call.
std::byte* thread_scratch(int64_t bytes);

}  // namespace qfuse
