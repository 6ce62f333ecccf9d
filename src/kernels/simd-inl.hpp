// Compiled once for each target, hence Highway's form of include guard.
#if defined(QFUSE_KERNELS_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_SIMD_INL
#undef QFUSE_KERNELS_SIMD_INL
#else
#define QFUSE_KERNELS_SIMD_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> f32;
inline constexpr hn::ScalableTag<int32_t> i32;
inline constexpr hn::ScalableTag<int16_t> i16;
inline constexpr hn::ScalableTag<int8_t> i8;
inline constexpr hn::ScalableTag<uint8_t> u8;
/// One byte for each 32-bit lane.
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> u8_per_lane;
inline constexpr hn::Rebind<hwy::bfloat16_t, hn::ScalableTag<float>> bf16_per_lane;

using F32 = hn::Vec<hn::ScalableTag<float>>;
using I32 = hn::Vec<hn::ScalableTag<int32_t>>;
using I16 = hn::Vec<hn::ScalableTag<int16_t>>;
using U8 = hn::Vec<hn::ScalableTag<uint8_t>>;

/// The 32-bit lanes in a vector.
inline constexpr int64_t lanes = hn::MaxLanes(i32);

/// Rounds once on every target, so that results don't depend on the CPU.
HWY_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  for (size_t i = 0; i < lanes; ++i)
    c = hn::InsertLane(c, i, std::fma(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i)));
  return c;
#endif
}

/// Rounds halves to even. The values must fit in 32 bits.
HWY_INLINE I32 round_in_range(F32 values) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::NearestIntInRange(i32, values);
#else
  return hn::NearestInt(values);
#endif
}

template <class D>
HWY_INLINE hn::Vec<D> load_up_to(D d, const hn::TFromD<D>* from, int64_t count) {
  return HWY_LIKELY(count >= static_cast<int64_t>(hn::MaxLanes(d))) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

/// In halves, because AVX2's masked store is very slow on some CPUs.
template <class D>
HWY_INLINE void store_fewer(hn::Vec<D> values, D /*d*/, hn::TFromD<D>* to, int64_t count) {
  if constexpr (constexpr int64_t size = hn::MaxLanes(D()) / 2; size > 0) {
    const hn::Half<D> half;
    auto part = hn::LowerHalf(half, values);
    if ((count & size) != 0) {
      hn::StoreU(part, half, to);
      part = hn::UpperHalf(half, values);
      to += size;
    }
    store_fewer(part, half, to, count);
  }
}

template <class D>
HWY_INLINE void store_up_to(hn::Vec<D> values, D d, hn::TFromD<D>* to, int64_t count) {
  if (HWY_LIKELY(count >= static_cast<int64_t>(hn::MaxLanes(d))))
    hn::StoreU(values, d, to);
  else if constexpr (lanes < 16 && sizeof(*to) == sizeof(float))
    store_fewer(values, d, to, count);
  else
    hn::StoreN(values, d, to, count);
}

/// Up to a vector's worth of bytes, 32-bit integers, bfloat16s or floats, as floats.
template <class T>
HWY_INLINE F32 load_as_floats(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>)
    return load_up_to(f32, from, count);
  else if constexpr (std::is_same_v<T, int32_t>)
    return hn::ConvertTo(f32, load_up_to(i32, from, count));
  else if constexpr (std::is_same_v<T, hwy::bfloat16_t>)
    return hn::PromoteTo(f32, load_up_to(bf16_per_lane, from, count));
  else
    return hn::ConvertTo(f32, hn::PromoteTo(i32, load_up_to(u8_per_lane, from, count)));
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
