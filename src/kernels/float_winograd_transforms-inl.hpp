// The arithmetic of float Winograd's transforms.
#if defined(QFUSE_KERNELS_FLOAT_WINOGRAD_TRANSFORMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_FLOAT_WINOGRAD_TRANSFORMS_INL
#undef QFUSE_KERNELS_FLOAT_WINOGRAD_TRANSFORMS_INL
#else
#define QFUSE_KERNELS_FLOAT_WINOGRAD_TRANSFORMS_INL
#endif

#include <array>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE::float_winograd {

HWY_INLINE F32 plus(F32 x, float factor, F32 y) { return hn::MulAdd(hn::Set(f32, factor), y, x); }

/// The transforms along one axis, for `side` outputs.
template <int side>
struct Transform;

/// At the points 0, ±1 and infinity.
template <>
struct Transform<2> {
  static constexpr float filter[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};

  static HWY_INLINE std::array<F32, 4> input(const std::array<F32, 4>& d) {
    return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[3], d[1])};
  }
  static HWY_INLINE std::array<F32, 2> output(const std::array<F32, 4>& m) {
    return {hn::Add(m[0], hn::Add(m[1], m[2])), hn::Add(m[3], hn::Sub(m[1], m[2]))};
  }
};

/// At 0, ±a, ±b and infinity. These round several times less than the textbook's 1 and 2.
template <>
struct Transform<4> {
  static constexpr float a = 0.625;
  static constexpr float b = 1.5;
  static constexpr float aa = a * a;
  static constexpr float bb = b * b;
  static constexpr float at_a = 2 * aa * (aa - bb);
  static constexpr float at_b = 2 * bb * (bb - aa);
  static constexpr float filter[6][3] = {
      {1 / (aa * bb), 0, 0},           {1 / at_a, a / at_a, aa / at_a},  {1 / at_a, -a / at_a, aa / at_a},
      {1 / at_b, b / at_b, bb / at_b}, {1 / at_b, -b / at_b, bb / at_b}, {0, 0, 1}};

  static HWY_INLINE std::array<F32, 6> input(const std::array<F32, 6>& d) {
    const F32 even_a = plus(d[4], -bb, d[2]);
    const F32 odd_a = plus(d[3], -bb, d[1]);
    const F32 even_b = plus(d[4], -aa, d[2]);
    const F32 odd_b = plus(d[3], -aa, d[1]);
    return {plus(even_a, -aa, plus(d[2], -bb, d[0])),      plus(even_a, a, odd_a),
            hn::NegMulAdd(hn::Set(f32, a), odd_a, even_a), plus(even_b, b, odd_b),
            hn::NegMulAdd(hn::Set(f32, b), odd_b, even_b), plus(plus(d[5], -bb, d[3]), -aa, odd_a)};
  }
  static HWY_INLINE std::array<F32, 4> output(const std::array<F32, 6>& m) {
    const F32 even_a = hn::Add(m[1], m[2]);
    const F32 odd_a = hn::Sub(m[1], m[2]);
    const F32 even_b = hn::Add(m[3], m[4]);
    const F32 odd_b = hn::Sub(m[3], m[4]);
    return {hn::Add(m[0], hn::Add(even_a, even_b)), plus(hn::Mul(hn::Set(f32, a), odd_a), b, odd_b),
            plus(hn::Mul(hn::Set(f32, aa), even_a), bb, even_b), plus(plus(m[5], aa * a, odd_a), bb * b, odd_b)};
  }
};

}  // namespace qfuse::kernels::HWY_NAMESPACE::float_winograd
HWY_AFTER_NAMESPACE();

#endif
