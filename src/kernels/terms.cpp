#include "kernels/terms.hpp"

#include <cstring>

#include "base/float16.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/terms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace activations;

/// 1 - 2Φ(-√2 |x|), and near zero, where that cancels, the Taylor series.
HWY_INLINE F32 erf(F32 x) {
  const F32 a = size_up_to(5, x);
  const F32 square = hn::Mul(a, a);
  F32 series = all(-1.0F / 1320);
  for (const float coefficient : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, square, all(coefficient));
  const F32 near = hn::Mul(hn::Mul(a, series), all(2 * std::numbers::inv_sqrtpi_v<float>));
  const F32 far = hn::NegMulAdd(all(2), normal_tail(hn::Mul(a, all(std::numbers::sqrt2_v<float>))), all(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, all(0.5F)), near, far), x);
}

/// Highway reduces the argument well only so far.
HWY_INLINE F32 wave(F32 x, bool sine) {
  constexpr float largest_angle = 30000;
  F32 y = sine ? hn::Sin(f32, x) : hn::Cos(f32, x);
  if (HWY_LIKELY(hn::AllTrue(f32, hn::Lt(hn::Abs(x), all(largest_angle))))) return y;
  for (size_t lane = 0; lane < lanes; ++lane)
    if (const float angle = hn::ExtractLane(x, lane); !(std::abs(angle) < largest_angle))
      y = hn::InsertLane(y, lane, sine ? std::sin(angle) : std::cos(angle));
  return y;
}

HWY_INLINE F32 truth(hn::Mask<hn::ScalableTag<float>> mask) { return hn::IfThenElseZero(mask, all(1)); }

void compute(const Term& term, const std::array<const float*, 3>& operands, float* to, int64_t count) {
  const auto over = [=](const auto*... from) {
    return [=](const auto& function) {
      HWY_UNROLL(2)
      for (int64_t i = 0; i < count; i += lanes) hn::StoreU(function(hn::LoadU(f32, from + i)...), f32, to + i);
    };
  };
  const auto one = over(operands[0]);
  const auto two = over(operands[0], operands[1]);
  const auto three = over(operands[0], operands[1], operands[2]);
  using enum Term::Kind;
  // clang-format off
  switch (term.kind) {
    case stage: return activate(term.stage, operands[0], to, count);
    case erf: return one([](F32 x) { return HWY_NAMESPACE::erf(x); });
    case sin: case cos: return one([sine = term.kind == sin](F32 x) { return wave(x, sine); });
    case floor: return one([](F32 x) { return hn::Floor(x); });
    case ceil: return one([](F32 x) { return hn::Ceil(x); });
    case round: return one([](F32 x) { return hn::Round(x); });
    case sign: return one([](F32 x) { return hn::IfThenElse(hn::Gt(hn::Abs(x), all(0)), hn::CopySign(all(1), x), x); });
    case add: return two([](F32 x, F32 y) { return hn::Add(x, y); });
    case subtract: return two([](F32 x, F32 y) { return hn::Sub(x, y); });
    case multiply: return two([](F32 x, F32 y) { return hn::Mul(x, y); });
    case divide: return two([](F32 x, F32 y) { return hn::Div(x, y); });
    case minimum: return two([](F32 x, F32 y) { return unless_nan(x, hn::Min(x, y)); });
    case maximum: return two([](F32 x, F32 y) { return unless_nan(x, hn::Max(x, y)); });
    case prelu: return two([](F32 x, F32 y) { return leaky_relu(x, y); });
    case less: return two([](F32 x, F32 y) { return truth(hn::Lt(x, y)); });
    case less_or_equal: return two([](F32 x, F32 y) { return truth(hn::Le(x, y)); });
    case equal: return two([](F32 x, F32 y) { return truth(hn::Eq(x, y)); });
    case not_equal: return two([](F32 x, F32 y) { return truth(hn::Not(hn::Eq(x, y))); });
    case multiply_add: return three([](F32 x, F32 y, F32 z) { return HWY_NAMESPACE::multiply_add(x, y, z); });
    case select: return three([](F32 x, F32 y, F32 z) { return hn::IfThenElse(hn::Eq(x, all(0)), z, y); });
  }
  // clang-format on
}

/// The targets without FMA lack conversions too, and Highway's emulation of those loses infinities.
constexpr bool converts_halves = HWY_NATIVE_FMA;

void copy_tensor(const Tensor& from, void* to) { std::memcpy(to, from.data(), from.byte_size()); }

template <class Work>
HWY_INLINE void with_halves(DType dtype, const Work& work) {
  dtype == DType::f16 ? work(hn::Rebind<hwy::float16_t, hn::ScalableTag<float>>()) : work(bf16_per_lane);
}

void to_floats(DType dtype, const void* from, float* to, int64_t count) {
  if (is_16_bit_float(dtype) && !converts_halves) return copy_tensor(widened(Tensor::borrow(dtype, {count}, from)), to);
  if (is_16_bit_float(dtype))
    return with_halves(dtype, [=]<class D>(D d) {
      for (int64_t i = 0; i < count; i += lanes)
        hn::StoreU(hn::PromoteTo(f32, load_up_to(d, static_cast<const hn::TFromD<D>*>(from) + i, count - i)), f32,
                   to + i);
    });
  if (dtype == DType::boolean) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const uint8_t*>(from)[i] != 0 ? 1 : 0;
    return;
  }
  with_type(dtype, [=]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(static_cast<const T*>(from)[i]);
  });
}

void from_floats(DType dtype, const float* from, void* to, int64_t count) {
  if (is_16_bit_float(dtype) && !converts_halves)
    return copy_tensor(narrowed(Tensor::borrow(DType::f32, {count}, from), dtype), to);
  if (is_16_bit_float(dtype))
    return with_halves(dtype, [=]<class D>(D d) {
      for (int64_t i = 0; i < count; i += lanes)
        hn::StoreU(hn::DemoteTo(d, hn::LoadU(f32, from + i)), d, static_cast<hn::TFromD<D>*>(to) + i);
    });
  for (int64_t i = 0; i < count; ++i) static_cast<bool*>(to)[i] = from[i] != 0;
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

TermKernels term_kernels_for(Isa isa) {
  return {QFUSE_FOR_ISA(isa, compute), QFUSE_FOR_ISA(isa, to_floats), QFUSE_FOR_ISA(isa, from_floats)};
}

}  // namespace qfuse::kernels
#endif
