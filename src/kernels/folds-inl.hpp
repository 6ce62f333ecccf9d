// Loops along one dense row of floats. They take a function of (position, elements left) that gives a vector.
#if defined(QFUSE_KERNELS_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_FOLDS_INL
#undef QFUSE_KERNELS_FOLDS_INL
#else
#define QFUSE_KERNELS_FOLDS_INL
#endif

#include "kernels/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

struct Sum {
  static constexpr float neutral = 0;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};

/// It may lose a NaN.
struct Largest {
  static constexpr float neutral = -activations::infinity;
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Max(a, b);
  }
};

/// A softmax's terms, for x <= 0. Results that would be subnormal, and so slow, are zero.
HWY_INLINE F32 exponential(F32 x) {
  using namespace activations;
  const F32 lowest = all(-largest_exponent);
  return hn::IfThenZeroElse(hn::Lt(x, lowest), bounded_exp(hn::Max(lowest, x)));
}

struct Elements {
  const float* first;
  HWY_INLINE F32 operator()(int64_t position, int64_t left) const { return load_up_to(f32, first + position, left); }
};

template <class D, class Join>
HWY_INLINE float fold_lanes(D /*d*/, hn::Vec<D> values, const Join& join) {
  if constexpr (hn::MaxLanes(D{}) == 1) {
    return hn::GetLane(values);
  } else {
    const hn::Half<D> half;
    return fold_lanes(half, join(hn::LowerHalf(half, values), hn::UpperHalf(half, values)), join);
  }
}

/// All targets keep as many partial results as the widest has lanes and join them alike, so they round alike.
template <class Join, class At>
HWY_INLINE float fold_row(int64_t length, const Join& join, const At& at) {
  constexpr int64_t group = 16;
  constexpr int64_t vectors = group / lanes;
  const F32 neutral = hn::Set(f32, Join::neutral);
  F32 partial[vectors];
  for (F32& each : partial) each = neutral;
  int64_t start = 0;
  for (; start + group <= length; start += group)
    for (int64_t v = 0; v < vectors; ++v) partial[v] = join(partial[v], at(start + v * lanes, lanes));
  for (int64_t v = 0; v < vectors; ++v, start += lanes)
    if (const int64_t left = length - start; left > 0)
      partial[v] = join(partial[v], hn::IfThenElse(hn::FirstN(f32, left), at(start, left), neutral));
  for (int64_t half = vectors / 2; half > 0; half /= 2)
    for (int64_t v = 0; v < half; ++v) partial[v] = join(partial[v], partial[v + half]);
  return fold_lanes(f32, partial[0], join);
}

template <class At>
HWY_INLINE void fill_row(float* to, int64_t length, const At& at) {
  int64_t start = 0;
  for (; start + lanes <= length; start += lanes) hn::StoreU(at(start, lanes), f32, to + start);
  if (start < length) store_up_to(at(start, length - start), f32, to + start, length - start);
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
