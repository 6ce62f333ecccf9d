#include "runtime/memory_plan.hpp"

#include <algorithm>
#include <map>

#include "base/arithmetic.hpp"
#include "base/memory.hpp"

namespace qfuse {
namespace {

/// An arena of this size stays in the caches from one run to the next.
constexpr int64_t cached_arena_bytes = 6 << 20;

int64_t end_of(const Buffer* buffer) { return checked_add(buffer->place, round_up(buffer->bytes, cache_line)); }

enum class Reuse : uint8_t {
  /// Only the place of a buffer of the same size. Threads then write the lines that they wrote before, and need not
  /// take them from each other's caches.
  same_size,
  lowest_gap,
};

int64_t place(std::span<Buffer> buffers, std::span<Buffer* const> by_birth, Reuse reuse) {
  std::vector<Buffer*> alive;                      // Sorted by place.
  std::map<int64_t, std::vector<int64_t>> vacant;  // Places by their size.
  int64_t size = 0;
  for (Buffer* buffer : by_birth) {
    std::erase_if(alive, [&](const Buffer* other) {
      const bool dead = other->last_step < buffer->first_step;
      if (dead) vacant[other->bytes].push_back(other->place);
      return dead;
    });
    const auto dying = std::ranges::find(alive, buffer->may_overwrite ? &buffers[*buffer->may_overwrite] : nullptr);
    if (dying != alive.end() && (*dying)->last_step == buffer->first_step) {
      buffer->place = (*dying)->place;
      *dying = buffer;
      continue;
    }
    buffer->may_overwrite.reset();
    if (reuse == Reuse::lowest_gap) {
      buffer->place = 0;
      for (auto next = alive.begin(); next != alive.end() && end_of(buffer) > (*next)->place; ++next)
        buffer->place = end_of(*next);
    } else if (std::vector<int64_t>& places = vacant[buffer->bytes]; places.empty()) {
      buffer->place = size;
    } else {
      buffer->place = places.back();
      places.pop_back();
    }
    alive.insert(std::ranges::upper_bound(alive, end_of(buffer), {}, end_of), buffer);
    size = std::max(size, end_of(buffer));
  }
  return size;
}

}  // namespace

int64_t place_in_arena(std::span<Buffer> buffers) {
  std::vector<Buffer*> by_birth;
  for (Buffer& buffer : buffers) {
    if (buffer.home == Buffer::Home::arena && buffer.first_step >= 0)
      by_birth.push_back(&buffer);
    else
      buffer.may_overwrite.reset();
  }
  std::ranges::stable_sort(by_birth, {}, &Buffer::first_step);
  const int64_t roomy = place(buffers, by_birth, Reuse::same_size);
  return roomy <= cached_arena_bytes ? roomy : place(buffers, by_birth, Reuse::lowest_gap);
}

}  // namespace qfuse
