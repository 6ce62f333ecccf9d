#include "kernels/scaled_rows.hpp"

#include <bit>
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

/// Rows that are rounded side by side. They share the loads of the constants, and the wait for their scales.
template <int height>
class RowGroup {
 public:
  HWY_INLINE RowGroup(const RowQuantizer::Settings& settings, Rows<const float> from)
      : settings_(settings), from_(from) {}

  HWY_INLINE void round(Rows<uint8_t> to, ScaledRow parts) const {
    // Compared as integers, the largest signed one is the highest and the largest unsigned one the lowest. A NaN wins.
    I32 highest[height];
    hn::Vec<decltype(u32)> lowest[height];
    unrolled<height>([&](int r) QFUSE_INLINE {
      highest[r] = hn::Zero(i32);
      lowest[r] = hn::BitCast(u32, all(-0.0F));
    });
    for_each_four([&](int r, int64_t /*column*/, const F32* x) QFUSE_INLINE {
      const auto largest = [&](auto d) QFUSE_INLINE {
        return hn::Max(hn::Max(hn::BitCast(d, x[0]), hn::BitCast(d, x[1])),
                       hn::Max(hn::BitCast(d, x[2]), hn::BitCast(d, x[3])));
      };
      highest[r] = hn::Max(highest[r], largest(i32));
      lowest[r] = hn::Max(lowest[r], largest(u32));
    });
    F32 factors[height];
    unrolled<height>([&](int r) QFUSE_INLINE {
      const auto low = std::bit_cast<float>(hn::ReduceMax(u32, lowest[r]));
      const auto high = std::bit_cast<float>(hn::ReduceMax(i32, highest[r]));
      const float scale = std::isunordered(low, high) ? NAN : settings_.rounding.scale_of(low, high);
      *reinterpret_cast<float*>(to.data + r * to.stride + parts.scale) = scale;
      factors[r] = all(1 / scale);
    });
    const I16 zero = hn::Set(i16, static_cast<int16_t>(settings_.rounding.zero_point));
    for_each_four([&](int r, int64_t column, const F32* x) QFUSE_INLINE {
      const auto level = [&](int v) QFUSE_INLINE { return round_in_range(hn::Mul(x[v], factors[r])); };
      const auto words = [&](int v) QFUSE_INLINE {
        return hn::SaturatedAdd(hn::ReorderDemote2To(i16, level(v), level(v + 1)), zero);
      };
      hn::Store(in_lane_order(hn::ReorderDemote2To(u8, words(0), words(2))), u8, to.data + r * to.stride + column);
      for (int64_t ahead = 0; ahead < 4 * lanes; ahead += cache_line / 4)
        __builtin_prefetch(from_.data + (height + r) * from_.stride + column + ahead, 0, 2);
    });
  }

 private:
  static constexpr hn::ScalableTag<uint32_t> u32{};

  /// Calls `visit(row, column, four vectors)` up to the end of the padded rows, which is zeros.
  template <class Visit>
  HWY_INLINE void for_each_four(const Visit& visit) const {
    const float* const scales = settings_.scale.data();
    const float* const biases = settings_.bias.data();
    const int64_t length = settings_.length;
    const auto step = [&](int64_t column, const auto& load) QFUSE_INLINE {
      F32 x[height][4];
      unrolled<4>([&](int v) QFUSE_INLINE {
        const int64_t place = column + v * lanes;
        const F32 scale = hn::LoadU(f32, scales + place);
        const F32 bias = hn::LoadU(f32, biases + place);
        unrolled<height>([&](int r) QFUSE_INLINE {
          x[r][v] = multiply_add(load(from_.data + r * from_.stride, place), scale, bias);
        });
      });
      unrolled<height>([&](int r) QFUSE_INLINE { visit(r, column, x[r]); });
    };
    int64_t column = 0;
    HWY_UNROLL(1)
    for (; column + 4 * lanes <= length; column += 4 * lanes)
      step(column, [](const float* row, int64_t place) QFUSE_INLINE { return hn::LoadU(f32, row + place); });
    for (; column % cache_line != 0 || column < length; column += 4 * lanes)
      step(column, [&](const float* row, int64_t place) {
        return place < length ? load_up_to(f32, row + place, length - place) : all(0);
      });
  }

  const RowQuantizer::Settings& settings_;
  Rows<const float> from_;
};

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
  const ScaledRow parts{settings.length};
  constexpr int together = lanes == 16 ? 4 : 2;
  for_each_tile<together>(rows, ceil_div(rows, together), [&]<int height>(int64_t top) QFUSE_INLINE {
    RowGroup<height>(settings, {from.data + top * from.stride, from.stride}).round({to + top * stride, stride}, parts);
    for (int64_t row = top; with_norms && lanes >= 8 && row < top + height; ++row)
      note_norms(to + row * stride, parts, settings.rounding.zero_point);
  });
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
  return [&quantize, rows,
          threads = threads_for(rows * quantize.length(), RowQuantizer::elements_per_thread, thread_limit)](
             const Buffers& buffers) {
    parallel_items(rows, threads, quantize.length(), RowQuantizer::elements_per_task, [&](Range some) {
      const auto [input, stride] = buffers.input;
      quantize({reinterpret_cast<const float*>(input) + some.begin * stride, stride}, some, buffers.output.data);
    });
  };
}

}  // namespace qfuse::kernels
#endif
