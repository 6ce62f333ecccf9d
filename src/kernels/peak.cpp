#include "kernels/peak.hpp"

#include <chrono>

#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

/// Hides a vector's value from the compiler, so that no product is computed only once.
HWY_INLINE void obscure(I32& vector) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(vector.raw));
#else
  asm volatile("" : "+w"(vector.raw));
#endif
}

template <class Dot>
HWY_NOINLINE int64_t repeat_dot(int64_t rounds) {
  constexpr int count = Dot::native ? 12 : 8;
  I32 sums[count];
  I32 x[Dot::quads];
  I32 w[Dot::quads];
  for (I32& sum : sums) sum = hn::Zero(i32);
  for (int q = 0; q < Dot::quads; ++q) x[q] = w[q] = hn::Iota(i32, 0x01020304);
  for (int64_t round = 0; round < rounds; ++round) HWY_UNROLL(12) for (I32& sum : sums) {
      HWY_UNROLL(2) for (I32& quad : x) obscure(quad);
      sum = Dot::dot(sum, x, w);
      obscure(sum);
    }
  return rounds * count * Dot::quads * lanes * 4;
}

/// Returns the multiply-adds that it did.
int64_t burn(Isa isa, int64_t rounds) {
  return with_dot(isa, [&]<class Dot>(Dot) { return repeat_dot<Dot>(rounds); });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

double measure_peak(int threads) {
  constexpr int trials = 100;
  constexpr int64_t rounds = 100'000;
  const Isa isa = active_isa();
  const auto work = QFUSE_FOR_ISA(isa, burn);
  const int64_t macs = work(isa, rounds) * threads;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(threads, threads, [&](int64_t) { work(isa, rounds); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(macs) / elapsed.count());
  }
  return best;
}

}  // namespace qfuse::kernels
#endif
