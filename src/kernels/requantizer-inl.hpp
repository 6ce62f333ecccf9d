// The vector form of the arithmetic that requantizer.hpp derives.
#if defined(QFUSE_KERNELS_REQUANTIZER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_REQUANTIZER_INL
#undef QFUSE_KERNELS_REQUANTIZER_INL
#else
#define QFUSE_KERNELS_REQUANTIZER_INL
#endif

#include "kernels/requantizer.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

enum class Finish : uint8_t { keep_sums, requantize, add_and_requantize };

/// `whole` says that every byte is a real channel.
template <bool whole, class D>
HWY_INLINE void store_bytes(D d, hn::Vec<D> bytes, uint8_t* to, int64_t channels) {
  if constexpr (whole)
    hn::StoreU(bytes, d, to);
  else
    hn::StoreN(bytes, d, to, channels);
}

/// A Requantizer's constants as vectors, made once for many tiles.
class VectorRequantizer {
 public:
  HWY_INLINE explicit VectorRequantizer(const Sink& sink, int64_t lane = 0) {
    if (sink.requantizer == nullptr) return;
    const Requantizer& folded = *sink.requantizer;
    scale_ = folded.scale + sink.lane + lane;
    bias_ = folded.bias + sink.lane + lane;
    addend_scale_ = hn::Set(f32, folded.addend_scale);
    zero_point_ = hn::Set(i16, folded.zero_point);
    low_ = hn::Set(u8, folded.low);
    high_ = hn::Set(u8, folded.high);
  }

  HWY_INLINE F32 level(I32 sum, int vector) const {
    return multiply_add(hn::ConvertTo(f32, sum), hn::Load(f32, scale_ + vector * lanes),
                        hn::Load(f32, bias_ + vector * lanes));
  }

  HWY_INLINE F32 add(F32 level, const uint8_t* addend) const {
    return multiply_add(load_as_floats(addend, lanes), addend_scale_, level);
  }

  /// The packs work within 128-bit blocks: each block of the result has four lanes of `a`, then of `b`, `c` and `d`.
  HWY_INLINE U8 bytes(F32 a, F32 b, F32 c, F32 d) const {
    return clamp(hn::ReorderDemote2To(u8, words(a, b), words(c, d)));
  }

  /// The same for two vectors, with the blocks' halves closed up.
  HWY_INLINE auto bytes(F32 a, F32 b) const {
    const hn::Half<hn::ScalableTag<uint8_t>> half;
    return hn::Min(hn::Max(hn::DemoteTo(half, words(a, b)), hn::LowerHalf(half, low_)), hn::LowerHalf(half, high_));
  }

 private:
  HWY_INLINE I16 words(F32 a, F32 b) const {
    return hn::SaturatedAdd(hn::ReorderDemote2To(i16, round_in_range(a), round_in_range(b)), zero_point_);
  }
  HWY_INLINE U8 clamp(U8 bytes) const { return hn::Min(hn::Max(bytes, low_), high_); }

  const float* scale_ = nullptr;
  const float* bias_ = nullptr;
  F32 addend_scale_ = hn::Zero(f32);
  I16 zero_point_ = hn::Zero(i16);
  U8 low_ = hn::Zero(u8);
  U8 high_ = hn::Zero(u8);
};

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
