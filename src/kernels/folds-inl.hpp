// Loops along one dense row of floats. They take a function of (position, elements left) that gives a vector.
#if defined(QFUSE_KERNELS_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_FOLDS_INL
#undef QFUSE_KERNELS_FOLDS_INL
#else
#define QFUSE_KERNELS_FOLDS_INL
#endif

#include <array>

#include "kernels/activations-inl.hpp"
#include "kernels/tiles-inl.hpp"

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

/// Folds `height` rows side by side; `at` also takes the row. All targets keep as many partial results as the widest
/// has lanes and join them alike, so they round alike.
template <int height, class Join, class At>
HWY_INLINE std::array<float, height> fold_rows(int64_t length, const Join& join, const At& at) {
  constexpr int64_t group = 16;
  constexpr int vectors = group / lanes;
  const F32 neutral = hn::Set(f32, Join::neutral);
  F32 partial[vectors][height];
  unrolled<vectors * height>([&](int i) QFUSE_INLINE { partial[i / height][i % height] = neutral; });
  int64_t start = 0;
  for (; start + group <= length; start += group)
    unrolled<vectors * height>([&](int i) QFUSE_INLINE {
      F32& own = partial[i / height][i % height];
      own = join(own, at(i % height, start + i / height * lanes, lanes));
    });
  for (int v = 0; v < vectors; ++v, start += lanes)
    if (const int64_t left = length - start; left > 0)
      unrolled<height>([&](int r) QFUSE_INLINE {
        partial[v][r] = join(partial[v][r], hn::IfThenElse(hn::FirstN(f32, left), at(r, start, left), neutral));
      });
  std::array<float, height> results{};
  unrolled<height>([&](int r) QFUSE_INLINE {
    for (int half = vectors / 2; half > 0; half /= 2)
      for (int v = 0; v < half; ++v) partial[v][r] = join(partial[v][r], partial[v + half][r]);
    results[r] = fold_lanes(f32, partial[0][r], join);
  });
  return results;
}

template <class Join, class At>
HWY_INLINE float fold_row(int64_t length, const Join& join, const At& at) {
  return fold_rows<1>(length, join, [&](int /*row*/, auto... place) QFUSE_INLINE { return at(place...); })[0];
}

/// Calls `visit(position, elements left)` for each vector of a row.
template <class Visit>
HWY_INLINE void along_row(int64_t length, const Visit& visit) {
  int64_t start = 0;
  for (; start + lanes <= length; start += lanes) visit(start, lanes);
  if (start < length) visit(start, length - start);
}

template <class At>
HWY_INLINE void fill_row(float* to, int64_t length, const At& at) {
  along_row(length,
            [&](int64_t start, int64_t left) QFUSE_INLINE { store_up_to(at(start, left), f32, to + start, left); });
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
