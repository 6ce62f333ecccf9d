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

/// `whole` says that every byte is a real channel.
template <bool whole, class D>
HWY_INLINE void store_bytes(D d, hn::Vec<D> bytes, uint8_t* to, int64_t channels) {
  if constexpr (whole)
    hn::StoreU(bytes, d, to);
  else
    hn::StoreN(bytes, d, to, channels);
}

/// A Requantizer's constants as vectors, made once for many tiles.
template <Finish finish>
class VectorRequantizer {
 public:
  HWY_INLINE explicit VectorRequantizer(const Sink& sink, int64_t lane = 0) {
    if constexpr (finish == Finish::fixed_point) {
      multiplier_ = sink.requantizer->multiplier + sink.lane + lane;
      shift_ = sink.requantizer->shift + sink.lane + lane;
    } else if constexpr (finish != Finish::keep_sums) {
      const Requantizer& folded = *sink.requantizer;
      scale_ = folded.scale + sink.lane + lane;
      bias_ = folded.bias + sink.lane + lane;
      if (folded.first_scale != nullptr) {
        first_scale_ = folded.first_scale + sink.lane + lane;
        first_bias_ = folded.first_bias + sink.lane + lane;
        first_low_ = hn::Set(i32, folded.first_low);
        first_high_ = hn::Set(i32, folded.first_high);
      }
      addend_scale_ = hn::Set(f32, folded.addend_scale);
      zero_point_ = hn::Set(i16, folded.zero_point);
      low_ = hn::Set(u8, folded.low);
      high_ = hn::Set(u8, folded.high);
    }
  }

  /// The lanes from `lane` on. `addend` is the first of the pixel's addends, if it has any.
  HWY_INLINE I32 level(I32 sum, int64_t lane, const uint8_t* addend = nullptr) const {
    if constexpr (finish == Finish::fixed_point)
      return level_of_product(hn::Mul(sum, hn::Load(i32, multiplier_ + lane)), lane);
    if (finish == Finish::add_and_requantize && first_scale_ != nullptr)
      sum = hn::Clamp(round_in_range(scaled(sum, first_scale_ + lane, first_bias_ + lane)), first_low_, first_high_);
    F32 real = scaled(sum, scale_ + lane, bias_ + lane);
    if constexpr (finish == Finish::add_and_requantize)
      real = multiply_add(load_as_floats(addend + lane, lanes), addend_scale_, real);
    return round_in_range(real);
  }

  /// For a fixed-point sum that has its multiplier in it already.
  HWY_INLINE I32 level_of_product(I32 product, int64_t lane) const {
    return hn::Shr(product, hn::Load(i32, shift_ + lane));
  }

  /// The packs work within 128-bit blocks: each block of the result has four lanes of `a`, then of `b`, `c` and `d`.
  HWY_INLINE U8 bytes(I32 a, I32 b, I32 c, I32 d) const {
    return clamp(u8, hn::ReorderDemote2To(u8, words(a, b), words(c, d)));
  }

  /// The same for two vectors, with the blocks' halves closed up.
  HWY_INLINE auto bytes(I32 a, I32 b) const {
    const hn::Half<hn::ScalableTag<uint8_t>> half;
    return clamp(half, hn::DemoteTo(half, words(a, b)));
  }

 private:
  static HWY_INLINE F32 scaled(I32 sum, const float* scale, const float* bias) {
    return multiply_add(hn::ConvertTo(f32, sum), hn::Load(f32, scale), hn::Load(f32, bias));
  }

  HWY_INLINE I16 words(I32 a, I32 b) const {
    const I16 both = hn::ReorderDemote2To(i16, a, b);
    return finish == Finish::fixed_point ? both : hn::SaturatedAdd(both, zero_point_);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> clamp(D d, hn::Vec<D> bytes) const {
    if constexpr (finish == Finish::fixed_point) return bytes;
    return hn::Min(hn::Max(bytes, hn::ResizeBitCast(d, low_)), hn::ResizeBitCast(d, high_));
  }

  const int32_t* multiplier_ = nullptr;
  const int32_t* shift_ = nullptr;
  const float* scale_ = nullptr;
  const float* bias_ = nullptr;
  const float* first_scale_ = nullptr;
  const float* first_bias_ = nullptr;
  I32 first_low_ = hn::Zero(i32);
  I32 first_high_ = hn::Zero(i32);
  F32 addend_scale_ = hn::Zero(f32);
  I16 zero_point_ = hn::Zero(i16);
  U8 low_ = hn::Zero(u8);
  U8 high_ = hn::Zero(u8);
};

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
