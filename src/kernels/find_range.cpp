#include "kernels/find_range.hpp"

#include <vector>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/find_range.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

RealRange scan(const float* values, int64_t count) {
  constexpr int64_t vectors = 4;
  F32 low[vectors];
  F32 high[vectors];
  for (int64_t v = 0; v < vectors; ++v) low[v] = high[v] = hn::Zero(f32);
  // In this order of operands, a NaN is passed over.
  const auto take = [&](int64_t v, F32 lower, F32 higher) __attribute__((always_inline)) {
    low[v] = hn::Min(lower, low[v]);
    high[v] = hn::Max(higher, high[v]);
  };
  int64_t index = 0;
  for (; index + vectors * lanes <= count; index += vectors * lanes) {
    HWY_UNROLL(4) for (int64_t v = 0; v < vectors; ++v) {
      const F32 next = hn::LoadU(f32, values + index + v * lanes);
      take(v, next, next);
    }
  }
  for (; index < count; index += lanes) {
    const F32 next = load_up_to(f32, values + index, count - index);
    take(0, next, next);
  }
  for (int64_t v = 1; v < vectors; ++v) take(0, low[v], high[v]);
  return {hn::ReduceMin(f32, low[0]), hn::ReduceMax(f32, high[0])};
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

RealRange find_range(std::span<const float> values, Isa isa, int thread_limit) {
  constexpr int64_t elements_per_thread = 16 << 10;
  const auto scan = QFUSE_FOR_ISA(isa, scan);
  const int threads = threads_for(std::ssize(values), elements_per_thread, thread_limit);
  if (threads == 1) return scan(values.data(), std::ssize(values));

  std::vector<RealRange> parts(tasks_for(threads));
  parallel_for(std::ssize(parts), threads, [&](int64_t index) {
    const Range part = split_evenly(std::ssize(values), std::ssize(parts), index, cache_line);
    parts[index] = scan(values.data() + part.begin, part.size());
  });
  RealRange whole;
  for (const auto [min, max] : parts) whole = {std::min(whole.min, min), std::max(whole.max, max)};
  return whole;
}

}  // namespace qfuse::kernels
#endif
