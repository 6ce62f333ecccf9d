// What keeps a tile of sums in the registers.
#if defined(QFUSE_KERNELS_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_TILES_INL
#undef QFUSE_KERNELS_TILES_INL
#else
#define QFUSE_KERNELS_TILES_INL
#endif

#include "kernels/simd-inl.hpp"

/// For a lambda that touches a tile, which a call would force out of the registers.
#define QFUSE_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// Calls `visit(i)` for each i below `count`, with no loop left.
template <int count, class Visit>
HWY_INLINE void unrolled(const Visit& visit) {
  HWY_UNROLL(64) for (int index = 0; index < count; ++index) visit(index);
}

/// Keeps the compiler from reordering a tile's sums, which makes it spill them.
template <class V>
HWY_INLINE V pinned(V sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Float products are kept in order among each other too.
  if constexpr (std::is_same_v<V, F32>)
    asm volatile("" : "+v"(sum.raw));
  else
    asm("" : "+v"(sum.raw));
#endif
  return sum;
}

/// Cuts `count` rows into `tiles` of up to `rows`, and calls `visit<its rows>(its first row)` for each. They differ by
/// at most one row, because a last tile of few rows would be slow.
template <int rows, class Visit>
HWY_INLINE void for_each_tile(int64_t count, int64_t tiles, const Visit& visit, int64_t row = 0) {
  for (int64_t full = count - row - tiles * (rows - 1); full > 0; --full, --tiles, row += rows)
    visit.template operator()<rows>(row);
  if constexpr (rows > 1)
    if (tiles > 0) for_each_tile<rows - 1>(count, tiles, visit, row);
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
