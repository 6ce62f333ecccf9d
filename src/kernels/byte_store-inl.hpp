// An epilogue's store as bytes, up to four vectors at a time.
#if defined(QFUSE_KERNELS_BYTE_STORE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_BYTE_STORE_INL
#undef QFUSE_KERNELS_BYTE_STORE_INL
#else
#define QFUSE_KERNELS_BYTE_STORE_INL
#endif

#include "kernels/tile_store-inl.hpp"
#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

class ByteStore {
 public:
  /// Whether the step's inverse, and the largest level, are ordinary floats.
  static bool suits(Quantization output) { return output.scale > 1e-30F && output.scale < 1e30F; }

  /// The bytes are held within `low` and `high`.
  HWY_INLINE explicit ByteStore(Quantization output, uint8_t low = 0, uint8_t high = 255)
      : step_(hn::Set(f32, output.scale)),
        inverse_(hn::Set(f32, 1 / output.scale)),
        top_(hn::Set(f32, 256 * output.scale)),
        zero_point_(hn::Set(i16, static_cast<int16_t>(output.zero_point))),
        low_(hn::Set(u8, low)),
        high_(hn::Set(u8, high)) {}

  template <int vectors>
  HWY_INLINE void operator()(const F32 (&y)[vectors], uint8_t* to, int64_t count) const {
    const I16 first = words(y[0], y[vectors > 1 ? 1 : 0]);
    I16 second = first;
    if constexpr (vectors == 4) second = words(y[2], y[3]);
    const U8 packed = in_lane_order(hn::ReorderDemote2To(u8, first, second));
    const hn::CappedTag<uint8_t, vectors * lanes> d;
    store_up_to(hn::ResizeBitCast(d, hn::Min(hn::Max(packed, low_), high_)), d, to, count);
  }

 private:
  /// A product and its correction round as the division does (Markstein 1990), in half of its time. Levels that are too
  /// low for 32 bits, or that become NaN so, convert to the lowest integer anyway.
  HWY_INLINE I32 level(F32 y) const {
    y = hn::Min(top_, y);
    if constexpr (!HWY_NATIVE_FMA) return round_in_range(hn::Div(y, step_));
    const F32 rough = hn::Mul(y, inverse_);
    return round_in_range(hn::MulAdd(hn::NegMulAdd(rough, step_, y), inverse_, rough));
  }
  HWY_INLINE I16 words(F32 a, F32 b) const {
    return hn::SaturatedAdd(hn::ReorderDemote2To(i16, level(a), level(b)), zero_point_);
  }

  F32 step_;
  F32 inverse_;
  F32 top_;
  I16 zero_point_;
  U8 low_;
  U8 high_;
};

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
