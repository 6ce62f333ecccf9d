#include "base/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace qfuse {
namespace {

constexpr int64_t huge_page = 2 << 20;
constexpr int64_t smallest_on_huge_pages = huge_page / 4;

std::shared_ptr<std::byte> allocate_aligned(int64_t bytes, int64_t alignment) {
  void* memory = std::aligned_alloc(alignment, checked_add(bytes, read_slack + alignment - 1) / alignment * alignment);
  require(memory != nullptr, "out of memory: {} bytes are needed", bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* start) { std::free(start); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) { return allocate_aligned(bytes, cache_line); }

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  if (bytes < smallest_on_huge_pages) return allocate(bytes);
  // Mapped directly: memory that malloc has used before is already on small pages.
  const int64_t mapped = checked_add(bytes, read_slack + 2 * huge_page) / huge_page * huge_page;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "out of memory: {} bytes are needed", bytes);
  madvise(mapping, mapped, MADV_HUGEPAGE);
  const auto address = reinterpret_cast<intptr_t>(mapping);
  return {static_cast<std::byte*>(mapping) + (round_up(address, huge_page) - address),
          [mapping, mapped](std::byte*) { munmap(mapping, mapped); }};
}

std::byte* PageHeap::take_bytes(int64_t bytes) {
  bytes = round_up(bytes, cache_line);
  if (bytes > left_) {
    // Blocks grow with the model, so that a small one stays small.
    left_ = std::max(bytes, taken_ < smallest_on_huge_pages / 4 ? 32 << 10 : 4 * huge_page - read_slack);
    next_ = blocks_.emplace_back(allocate_pages(left_)).get();
  }
  std::byte* piece = next_;
  if (bytes > 0) std::memset(piece, 0, bytes);
  next_ += bytes;
  left_ -= bytes;
  taken_ += bytes;
  return piece;
}

std::byte* thread_scratch(int64_t bytes) {
  thread_local std::shared_ptr<std::byte> memory;
  thread_local int64_t size = -1;
  if (bytes > size) {
    memory = allocate(bytes);
    size = bytes;
  }
  return memory.get();
}

}  // namespace qfuse
