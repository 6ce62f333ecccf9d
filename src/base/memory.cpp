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

std::byte* aligned_up(void* memory, int64_t alignment) {
  const auto address = reinterpret_cast<intptr_t>(memory);
  return static_cast<std::byte*>(memory) + (round_up(address, alignment) - address);
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  // Aligned by hand: malloc hands a freed block out again, while aligned_alloc splits it and then finds it too small.
  const int64_t alignment = bytes >= 2 * huge_page ? huge_page : cache_line;
  void* memory = std::malloc(checked_add(bytes, read_slack + alignment));
  require(memory != nullptr, "out of memory: {} bytes are needed", bytes);
  std::byte* start = aligned_up(memory, alignment);
  // A large block is fresh from the system, and faulting in small pages would cost more than filling them.
  if (alignment == huge_page) madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [memory](std::byte*) { std::free(memory); }};
}

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  if (bytes < smallest_on_huge_pages) return allocate(bytes);
  // Mapped directly: memory that malloc has used before is already on small pages.
  const int64_t mapped = checked_add(bytes, read_slack + 2 * huge_page) / huge_page * huge_page;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "out of memory: {} bytes are needed", bytes);
  madvise(mapping, mapped, MADV_HUGEPAGE);
  return {aligned_up(mapping, huge_page), [mapping, mapped](std::byte*) { munmap(mapping, mapped); }};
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
