#include "runtime/memory_plan.hpp"

#include <gtest/gtest.h>

#include "base/memory.hpp"
#include "kernels/dice.hpp"

namespace qfuse {
namespace {

bool needs_place(const Buffer& buffer) { return buffer.home == Buffer::Home::arena && buffer.first_step >= 0; }

bool live_together(const Buffer& a, const Buffer& b) {
  return a.first_step <= b.last_step && b.first_step <= a.last_step;
}

bool overlap(const Buffer& a, const Buffer& b) {
  return std::max(a.place, b.place) < std::min(a.place + a.bytes, b.place + b.bytes);
}

bool overwrites(const std::vector<Buffer>& buffers, int64_t heir, int64_t dying) {
  return buffers[heir].may_overwrite == dying && buffers[dying].last_step == buffers[heir].first_step &&
         buffers[heir].place == buffers[dying].place;
}

/// Some ask to overwrite an older buffer, which may die in time, live on, or be no part of the arena.
std::vector<Buffer> random_buffers(Dice& dice) {
  std::vector<Buffer> buffers;
  for (int64_t count = dice.between(1, 40); count > 0; --count) {
    Buffer buffer{.bytes = dice.one_of({0, 1, 63, 64, 65, 1000, 4096, 100'000}), .first_step = dice.between(0, 20)};
    if (!buffers.empty() && dice.one_in(2)) {
      const int64_t older = dice.between(0, std::ssize(buffers) - 1);
      buffer.may_overwrite = older;
      buffer.bytes = buffers[older].bytes;
      buffer.first_step = std::max(buffers[older].first_step + 1, buffers[older].last_step - dice.one_of({0, 0, 1}));
    }
    buffer.last_step = buffer.first_step + dice.one_of({0, 1, 1, 2, 10});
    if (dice.one_in(10)) buffer.home = dice.one_of({Buffer::Home::input, Buffer::Home::output});
    if (dice.one_in(20)) buffer.first_step = buffer.last_step = -1;
    buffer.place = -1;
    buffers.push_back(buffer);
  }
  return buffers;
}

TEST(MemoryPlan, KeepsLiveBuffersApart) {
  int64_t overwritten = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Buffer> buffers = random_buffers(dice);
    // Large arenas are packed by another rule.
    for (Buffer& buffer : buffers) buffer.bytes *= seed % 2 == 0 ? 1 : 1001;
    const int64_t size = place_in_arena(buffers);
    for (int64_t index = 0; index < std::ssize(buffers); ++index) {
      const Buffer& buffer = buffers[index];
      if (!needs_place(buffer)) {
        ASSERT_EQ(buffer.place, -1);
        continue;
      }
      ASSERT_GE(buffer.place, 0);
      ASSERT_EQ(buffer.place % cache_line, 0);
      ASSERT_LE(buffer.place + buffer.bytes, size);
      for (int64_t older = 0; older < index; ++older) {
        const Buffer& other = buffers[older];
        if (!needs_place(other) || !live_together(buffer, other) || !overlap(buffer, other)) continue;
        ASSERT_TRUE(overwrites(buffers, index, older)) << "buffers " << older << " and " << index;
        ++overwritten;
      }
    }
  }
  EXPECT_GT(overwritten, 1000);
}

TEST(MemoryPlan, RunsAChainInTwoBuffers) {
  std::vector<Buffer> chain;
  chain.reserve(10);
  for (int64_t step = 0; step < 10; ++step) chain.push_back({.bytes = 640, .first_step = step, .last_step = step + 1});
  EXPECT_EQ(place_in_arena(chain), 2 * 640);
}

TEST(MemoryPlan, ReusesAnotherSizesPlaceOnlyInALargeArena) {
  for (const int64_t unit : {int64_t{64}, int64_t{64} << 20}) {
    std::vector<Buffer> buffers{{.bytes = 2 * unit, .first_step = 0, .last_step = 0},
                                {.bytes = unit, .first_step = 1, .last_step = 1}};
    EXPECT_EQ(place_in_arena(buffers), (unit == 64 ? 3 : 2) * unit);
  }
}

TEST(MemoryPlan, RefusesAnArenaWhoseSizeOverflows) {
  std::vector<Buffer> huge(3, {.bytes = int64_t{1} << 62, .first_step = 0, .last_step = 0});
  EXPECT_THROW(place_in_arena(huge), Error);
}

}  // namespace
}  // namespace qfuse
