#include "runtime/memory_plan.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace qfuse {

int64_t place_in_arena(std::span<Buffer> buffers) {
  std::vector<Buffer*> by_birth;
  for (Buffer& buffer : buffers) {
    if (buffer.home == Buffer::Home::arena && buffer.first_step >= 0)
      by_birth.push_back(&buffer);
    else
      buffer.may_overwrite.reset();
  }
  std::ranges::stable_sort(by_birth, {}, &Buffer::first_step);

  // Taking the lowest gap reuses the memory that was touched last, which is still in the cache.
  std::vector<Buffer*> alive;  // Sorted by place.
  const auto end_of = [](const Buffer* buffer) {
    return checked_add(buffer->place, round_up(buffer->bytes, cache_line));
  };
  int64_t size = 0;
  for (Buffer* buffer : by_birth) {
    std::erase_if(alive, [&](const Buffer* other) { return other->last_step < buffer->first_step; });
    const auto dying = std::ranges::find(alive, buffer->may_overwrite ? &buffers[*buffer->may_overwrite] : nullptr);
    if (dying != alive.end() && (*dying)->last_step == buffer->first_step) {
      buffer->place = (*dying)->place;
      *dying = buffer;
      continue;
    }
    buffer->may_overwrite.reset();
    buffer->place = 0;
    auto next = alive.begin();
    for (; next != alive.end() && end_of(buffer) > (*next)->place; ++next) buffer->place = end_of(*next);
    alive.insert(next, buffer);
    size = std::max(size, end_of(buffer));
  }
  return size;
}

}  // namespace qfuse
