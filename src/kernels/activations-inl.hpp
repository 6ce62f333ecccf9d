// The stages that are functions of one vector. Each takes any float, and lets a NaN through.
#if defined(QFUSE_KERNELS_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_ACTIVATIONS_INL
#undef QFUSE_KERNELS_ACTIVATIONS_INL
#else
#define QFUSE_KERNELS_ACTIVATIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>
#include <numbers>

#include "base/epilogue.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE::activations {

/// Up to here exp gives normal floats on both sides. Smaller ones are slow on many CPUs.
inline constexpr float largest_exponent = 87;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// Any stage that takes neither an addend nor slopes, on the whole vectors that cover `count`. It may work in place.
void activate(Stage stage, const float* from, float* to, int64_t count);

HWY_INLINE F32 all(float value) { return hn::Set(f32, value); }

template <class V>
HWY_INLINE V unless_nan(V x, V result) {
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

/// In this order of operands, a NaN stays a NaN.
HWY_INLINE F32 clamp(F32 x, F32 low, F32 high) { return hn::Min(high, hn::Max(low, x)); }
HWY_INLINE F32 relu(F32 x) { return hn::Max(all(0), x); }
HWY_INLINE F32 size_up_to(float limit, F32 x) { return hn::Min(all(limit), hn::Abs(x)); }
HWY_INLINE F32 leaky_relu(F32 x, F32 slope) { return hn::IfNegativeThenElse(x, hn::Mul(x, slope), x); }

HWY_INLINE F32 hard_sigmoid(F32 x, F32 alpha, F32 beta) { return clamp(multiply_add(x, alpha, beta), all(0), all(1)); }

/// What a byte's level stands for.
HWY_INLINE F32 real(F32 x, Quantization meaning) {
  return hn::Mul(hn::Sub(x, all(static_cast<float>(meaning.zero_point))), all(meaning.scale));
}

/// Beyond 104 the result is too large for a float anyway.
template <class V>
HWY_INLINE V exp(V x) {
  const hn::DFromV<V> d;
  return unless_nan(x, hn::Exp(d, hn::Min(hn::Set(d, 104), x)));
}

/// Of a number that is not negative.
template <class V>
HWY_INLINE V log_of_size(V x) {
  const hn::DFromV<V> d;
  return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -infinity),
                        hn::IfThenElse(hn::IsFinite(x), hn::Log(d, x), x));
}

HWY_INLINE F32 log(F32 x) { return hn::IfThenElse(hn::Lt(x, all(0)), hn::NaN(f32), log_of_size(x)); }

/// For |x| <= largest_exponent, at half the cost of the general form: 2^n * exp(r), with r = x - n * log(2). The
/// polynomial is fitted on |r| <= log(2) / 2 to a relative error of 6e-9.
HWY_INLINE F32 bounded_exp(F32 x) {
  const F32 shifter = all(0x1.8p23F + 127);  // Rounds, and leaves the biased exponent in the lowest bits.
  const F32 shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), shifter);
  const F32 n = hn::Sub(shifted, shifter);
  const F32 r = hn::NegMulAdd(n, all(1.4286068e-6F), hn::NegMulAdd(n, all(0x1.62e4p-1F), x));
  F32 sum = all(0.0013944095F);
  for (const float coefficient : {0.0083681345F, 0.041666303F, 0.16666527F, 0.5F, 1.0F, 1.0F})
    sum = hn::MulAdd(sum, r, all(coefficient));
  return hn::Mul(sum, hn::BitCast(f32, hn::ShiftLeft<23>(hn::BitCast(i32, shifted))));
}

HWY_INLINE F32 one_plus_exp(F32 x) {
  return hn::Add(all(1), bounded_exp(clamp(x, all(-largest_exponent), all(largest_exponent))));
}

HWY_INLINE F32 sigmoid(F32 x) { return hn::Div(all(1), one_plus_exp(hn::Neg(x))); }
HWY_INLINE F32 tanh(F32 x) { return unless_nan(x, hn::Tanh(f32, x)); }
HWY_INLINE F32 silu(F32 x) { return hn::Div(hn::Max(all(-largest_exponent), x), one_plus_exp(hn::Neg(x))); }

HWY_INLINE F32 softplus(F32 x) {
  return hn::Add(relu(x), hn::Log1p(f32, bounded_exp(hn::Neg(size_up_to(largest_exponent, x)))));
}

/// With n = exp(x) * (exp(x) + 2), tanh(softplus(x)) is n / (n + 2), which is 1 long before x is 20.
HWY_INLINE F32 mish(F32 x) {
  const F32 bounded = hn::Max(all(-largest_exponent), x);
  const F32 power = bounded_exp(hn::Min(all(20), bounded));
  const F32 n = hn::Mul(power, hn::Add(power, all(2)));
  return hn::Mul(bounded, hn::Div(n, hn::Add(n, all(2))));
}

/// Φ(-a), for a in [0, 12.5]. Φ(-a) * exp(a² / 2) is a polynomial in 1 / (1 + 5a / 16), fitted to a relative error of
/// 2.2e-7.
HWY_INLINE F32 normal_tail(F32 a) {
  const F32 t = hn::Div(all(1), hn::MulAdd(a, all(0.3125F), all(1)));
  F32 sum = all(0.034959804F);
  for (const float coefficient :
       {-0.13419531F, 0.13744467F, -0.0016912196F, 0.103813134F, 0.11018481F, 0.124815755F, 0.12466844F})
    sum = hn::MulAdd(sum, t, all(coefficient));
  return hn::Mul(hn::Mul(t, sum), bounded_exp(hn::Mul(hn::Mul(a, a), all(-0.5F))));
}

/// relu(x) - a * Φ(-a) for a = |x|, so that nothing cancels in the tail.
HWY_INLINE F32 gelu(F32 x) {
  const F32 a = size_up_to(12.5F, x);
  return hn::NegMulAdd(a, normal_tail(a), relu(x));
}

/// The same form, since (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE F32 gelu_tanh(F32 x) {
  constexpr float slope = 1.5957691F;  // 2 * sqrt(2 / pi)
  const F32 a = size_up_to(9.5F, x);
  const F32 exponent = hn::Mul(a, hn::MulAdd(hn::Mul(a, a), all(slope * 0.044715F), all(slope)));
  return hn::Sub(relu(x), hn::Div(a, hn::Add(all(1), bounded_exp(exponent))));
}

HWY_INLINE F32 elu(F32 x, F32 below, F32 above) {
  return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(below, hn::Expm1(f32, clamp(x, all(-largest_exponent), all(0)))),
                        hn::Mul(above, x));
}

/// Each multiplication adds to the error, so this is for small exponents.
HWY_INLINE F32 whole_power(F32 x, int exponent) {
  if (exponent < 0) x = hn::Div(all(1), x);
  F32 result = all(1);
  for (int left = std::abs(exponent); left > 0; --left) result = hn::Mul(result, x);
  return result;
}

/// In double, because exp magnifies the rounding of its argument. `remainder` is |exponent| modulo 2.
HWY_INLINE F32 power(F32 x, float exponent, float remainder) {
  const hn::ScalableTag<double> f64;
  const hn::Half<hn::ScalableTag<float>> half;
  const auto raise = [&](auto size) {
    return hn::DemoteTo(half, exp(hn::Mul(log_of_size(hn::PromoteTo(f64, size)), hn::Set(f64, exponent))));
  };
  const F32 size = hn::Abs(x);
  const F32 result = hn::Combine(f32, raise(hn::UpperHalf(half, size)), raise(hn::LowerHalf(half, size)));
  if (remainder == 0) return result;
  if (remainder == 1) return hn::CopySignToAbs(result, x);
  return hn::IfThenElse(hn::And(hn::Lt(x, all(0)), hn::IsFinite(x)), hn::NaN(f32), result);
}

}  // namespace qfuse::kernels::HWY_NAMESPACE::activations
HWY_AFTER_NAMESPACE();

#endif
