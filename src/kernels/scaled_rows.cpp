#include "kernels/scaled_rows.hpp"

#include <cmath>

#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scaled_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/folds-inl.hpp"
#include "kernels/tile_store-inl.hpp"
#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using activations::all;

/// Calls `visit(column, four vectors)` up to the end of a padded row, which is zeros.
template <class Visit>
HWY_INLINE void for_each_four(const RowQuantizer::Settings& settings, const float* row, const Visit& visit) {
  const float* scale = settings.scale.data();
  const float* bias = settings.bias.data();
  const int64_t length = settings.length;
  const auto step = [&](int64_t column, const auto& load) QFUSE_INLINE {
    F32 x[4];
    unrolled<4>([&](int v) QFUSE_INLINE {
      const int64_t place = column + v * lanes;
      x[v] = multiply_add(load(place), hn::LoadU(f32, scale + place), hn::LoadU(f32, bias + place));
    });
    visit(column, x);
  };
  int64_t column = 0;
  for (; column + 4 * lanes <= length; column += 4 * lanes)
    step(column, [&](int64_t place) QFUSE_INLINE { return hn::LoadU(f32, row + place); });
  for (; column % cache_line != 0 || column < length; column += 4 * lanes)
    step(column, [&](int64_t place) { return place < length ? load_up_to(f32, row + place, length - place) : all(0); });
}

HWY_INLINE float scale_of(const RowQuantizer::Settings& settings, const float* row) {
  F32 lowest = all(0);
  F32 highest = all(0);
  auto has_nan = hn::MaskFalse(f32);
  for_each_four(settings, row, [&](int64_t /*column*/, const F32* x) QFUSE_INLINE {
    lowest = hn::Min(lowest, hn::Min(hn::Min(x[0], x[1]), hn::Min(x[2], x[3])));
    highest = hn::Max(highest, hn::Max(hn::Max(x[0], x[1]), hn::Max(x[2], x[3])));
    has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(x[0], x[1]), hn::IsEitherNaN(x[2], x[3])));
  });
  if (!hn::AllFalse(f32, has_nan)) return NAN;
  return settings.rounding.scale_of(hn::ReduceMin(f32, lowest), hn::ReduceMax(f32, highest));
}

/// The bytes of a cache line are two blocks. Even lanes hold the first halves of their quads.
HWY_INLINE void note_norms(uint8_t* row, ScaledRow parts, int32_t zero_point) {
  const hn::CappedTag<int32_t, 8> pairs;
  const hn::Repartition<int16_t, decltype(pairs)> words;
  const hn::Rebind<uint8_t, decltype(words)> levels;
  const auto squares = [&](int64_t first) QFUSE_INLINE {
    const auto x = hn::Sub(hn::PromoteTo(words, hn::Load(levels, row + first)), hn::Set(words, zero_point));
    return hn::WidenMulPairwiseAdd(pairs, x, x);
  };
  const auto in_units = [&](auto halves) QFUSE_INLINE {
    return hn::ShiftRight<RunNorms::unit_bits>(
        hn::Add(hn::Max(halves, hn::Shuffle2301(halves)), hn::Set(pairs, (1 << RunNorms::unit_bits) - 1)));
  };
  auto* norms = reinterpret_cast<RunNorms*>(row + parts.norms);
  for (int64_t first = 0; first < parts.padded; first += cache_line) {
    const auto a = hn::Add(squares(first), squares(first + 16));
    const auto b = hn::Add(squares(first + 32), squares(first + 48));
    auto both = hn::Add(hn::ConcatLowerLower(pairs, b, a), hn::ConcatUpperUpper(pairs, b, a));
    both = hn::Add(both, hn::Shuffle1032(both));
    const auto single = in_units(both);
    const auto twice = in_units(hn::Add(both, hn::ConcatLowerUpper(pairs, both, both)));
    *norms++ = {static_cast<int16_t>(hn::GetLane(single)), static_cast<int16_t>(hn::GetLane(twice))};
    *norms++ = {static_cast<int16_t>(hn::GetLane(hn::UpperHalf(hn::Half<decltype(pairs)>(), single))), RunNorms::never};
  }
}

template <bool with_norms>
void quantize(const RowQuantizer::Settings& settings, Rows<const float> from, int64_t rows, uint8_t* to) {
  const int64_t stride = scaled_row_bytes(settings.length);
  const int32_t zero_point = settings.rounding.zero_point;
  const I16 zero = hn::Set(i16, static_cast<int16_t>(zero_point));
  const ScaledRow parts{settings.length};
  const auto scale = [&](int64_t row) -> float& { return *reinterpret_cast<float*>(to + row * stride + parts.scale); };
  // A few rows at a time, since each pass ends in a long wait.
  constexpr int64_t together = 2;
  for (int64_t top = 0; top < rows; top += together) {
    const int64_t bottom = std::min(top + together, rows);
    for (int64_t row = top; row < bottom; ++row) scale(row) = scale_of(settings, from.data + row * from.stride);
    for (int64_t row = top; row < bottom; ++row)
      for_each_four(settings, from.data + row * from.stride,
                    [bytes = to + row * stride, factor = all(1 / scale(row)), zero](int64_t column, const F32* x)
                        QFUSE_INLINE {
                          const auto words = [&](int v) QFUSE_INLINE {
                            return hn::SaturatedAdd(hn::ReorderDemote2To(i16, round_in_range(hn::Mul(x[v], factor)),
                                                                         round_in_range(hn::Mul(x[v + 1], factor))),
                                                    zero);
                          };
                          hn::Store(in_lane_order(hn::ReorderDemote2To(u8, words(0), words(2))), u8, bytes + column);
                        });
    for (int64_t row = top; with_norms && lanes >= 8 && row < bottom; ++row)
      note_norms(to + row * stride, parts, zero_point);
  }
}

auto choose_quantize(bool with_norms) { return with_norms ? quantize<true> : quantize<false>; }

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

RowQuantizer::RowQuantizer(Settings settings, Isa isa)
    : settings_(std::move(settings)), quantize_(QFUSE_FOR_ISA(isa, choose_quantize)(WrappingGemm::serves(isa))) {
  settings_.scale.resize(length(), 1);
  settings_.scale.resize(round_up(length(), cache_line));
  settings_.bias.resize(settings_.scale.size());
}

Kernel plan_quantize_rows(const RowQuantizer& quantize, int64_t rows, int thread_limit) {
  constexpr int64_t elements_per_thread = 6 << 10;
  return [&quantize, rows,
          threads = threads_for(rows * quantize.length(), elements_per_thread, thread_limit)](const Buffers& buffers) {
    parallel_ranges(rows, threads, [&](Range some) {
      const auto [input, stride] = buffers.input;
      quantize({reinterpret_cast<const float*>(input) + some.begin * stride, stride}, some, buffers.output.data);
    });
  };
}

}  // namespace qfuse::kernels
#endif
