#include "kernels/depthwise_row.hpp"

#include <utility>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_row.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"
#include "kernels/tile_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

// `load` reads one pixel's block of channels, and `interleave` puts the same channel of `taps` pixels in one lane.

struct WordTaps {
  static constexpr int taps = 2;

  static HWY_INLINE I16 load(const uint8_t* from) {
    return hn::PromoteTo(i16, hn::LoadU(hn::Rebind<uint8_t, hn::ScalableTag<int16_t>>(), from));
  }

  static HWY_INLINE void interleave(const I16* rows, I32* vectors) {
    vectors[0] = hn::BitCast(i32, hn::InterleaveLower(i16, rows[0], rows[1]));
    vectors[1] = hn::BitCast(i32, hn::InterleaveUpper(i16, rows[0], rows[1]));
  }

  static HWY_INLINE I32 dot(I32 sum, I32 x, I32 w) {
    return pinned(hn::Add(sum, hn::WidenMulPairwiseAdd(i32, hn::BitCast(i16, x), hn::BitCast(i16, w))));
  }
};

template <class Dot>
struct ByteTaps {
  static constexpr int taps = 4;

  static HWY_INLINE U8 load(const uint8_t* from) { return hn::LoadU(u8, from); }

  static HWY_INLINE void interleave(const U8* rows, I32* vectors) {
    I16 lower[2];
    I16 upper[2];
    HWY_UNROLL(2) for (int64_t pair = 0; pair < 2; ++pair) {
      const U8 a = rows[2 * pair];
      const U8 b = rows[2 * pair + 1];
      lower[pair] = hn::BitCast(i16, hn::InterleaveLower(u8, a, b));
      upper[pair] = hn::BitCast(i16, hn::InterleaveUpper(u8, a, b));
    }
    vectors[0] = hn::BitCast(i32, hn::InterleaveLower(i16, lower[0], lower[1]));
    vectors[1] = hn::BitCast(i32, hn::InterleaveUpper(i16, lower[0], lower[1]));
    vectors[2] = hn::BitCast(i32, hn::InterleaveLower(i16, upper[0], upper[1]));
    vectors[3] = hn::BitCast(i32, hn::InterleaveUpper(i16, upper[0], upper[1]));
  }

  static HWY_INLINE I32 dot(I32 sum, I32 x, I32 w) { return Dot::dot(sum, &x, &w); }
};

/// How a block's channels fill its vectors. A twin block slides along both halves of the row at once.
enum class Fill : uint8_t { whole, partly, twin };

/// One block of channels along the row.
template <class Taps, Finish finish, Fill fill>
class BlockRow {
 public:
  static constexpr int taps = Taps::taps;
  static constexpr int64_t block = taps * lanes;
  using Bytes = decltype(Taps::load(nullptr));

  HWY_INLINE BlockRow(const DepthwiseRow& row, int64_t channel, int64_t weights_per_lane)
      : row_(row),
        channel_(channel),
        channels_(row.sink.channels - channel),
        weights_(row.weights + channel * weights_per_lane),
        start_(row.start + channel),
        requantizer_(row.sink, channel),
        to_(finish == Finish::keep_sums ? reinterpret_cast<uint8_t*>(row.sink.sums.data + channel)
                                        : row.sink.output.data + channel),
        to_step_(finish == Finish::keep_sums ? row.sink.sums.stride * 4 : row.sink.output.stride),
        second_half_(row.x.output / 2) {}

  /// Any window: every tap's column is read again.
  HWY_INLINE void convolve() {
    const int64_t groups = ceil_div(row_.height, taps);
    for (int64_t output = 0; output < row_.x.output; ++output) {
      I32 sums[taps];
      start(sums);
      for (int64_t tap = 0; tap < row_.x.kernel; ++tap) {
        for (int64_t group = 0; group < groups; ++group) {
          Bytes rows[taps];
          HWY_UNROLL(4) for (int i = 0; i < taps; ++i) {
            const int64_t y = group * taps + i;
            const int64_t column = row_.x.source(output, y < row_.height ? tap : tap - 1);
            rows[i] = Taps::load(column >= 0 && column < row_.x.input
                                     ? row_.inputs[std::min(y, row_.height - 1)] + column * row_.input_stride + channel_
                                     : row_.padding);
          }
          I32 x[taps];
          Taps::interleave(rows, x);
          accumulate(sums, x, [&](int v) QFUSE_INLINE { return weight(tap * groups + group, v); });
        }
      }
      store(sums);
    }
  }

  /// A square, undilated window: each column is read once, and added to all the outputs that it is part of.
  template <int size, int stride>
  HWY_INLINE void slide() {
    constexpr int groups = (size + taps - 1) / taps;
    constexpr int open = (size + stride - 1) / stride;
    const uint8_t* inputs[size];
    HWY_UNROLL(7) for (int y = 0; y < size; ++y) inputs[y] = row_.inputs[y];
    const int64_t step = row_.input_stride;
    const auto end = static_cast<uint64_t>(row_.x.input * step);
    int64_t offset = channel_ - row_.x.pad_begin * step;

    const int64_t outputs = row_.x.output - (fill == Fill::twin ? second_half_ : 0);
    const int64_t twin_offset = second_half_ * stride * step;
    const uint8_t* const padding = row_.padding;
    const auto is_inside = [&](int64_t place) QFUSE_INLINE { return static_cast<uint64_t>(place) < end; };

    // Stores of bytes might change the weights, as far as the compiler knows.
    constexpr bool holds_weights = lanes == 16 && taps == 4 && size == 3;
    I32 held[size][taps];
    if constexpr (holds_weights)
      unrolled<size * taps>([&](int i) QFUSE_INLINE { held[i / taps][i % taps] = weight(i / taps, i % taps); });

    Bytes previous = Taps::load(padding);
    I32 sums[open][taps];
    HWY_UNROLL(7) for (int i = 0; i < open; ++i) start(sums[i]);
    // `tap` is the column's place in the window of the oldest open output.
    const auto add_column = [&](int tap) __attribute__((always_inline)) {
      Bytes rows[size];
      if constexpr (fill == Fill::twin) {
        const hn::Half<hn::ScalableTag<uint8_t>> half;
        const auto load_halves = [&](bool has_first, bool has_second) QFUSE_INLINE {
          unrolled<size>([&](int y) QFUSE_INLINE {
            rows[y] = hn::Combine(u8, hn::LoadU(half, has_second ? inputs[y] + offset + twin_offset : padding),
                                  hn::LoadU(half, has_first ? inputs[y] + offset : padding));
          });
        };
        if (HWY_LIKELY(is_inside(offset) && is_inside(offset + twin_offset)))
          load_halves(true, true);
        else
          load_halves(is_inside(offset), is_inside(offset + twin_offset));
      } else if (HWY_LIKELY(is_inside(offset))) {
        HWY_UNROLL(7) for (int y = 0; y < size; ++y) rows[y] = Taps::load(inputs[y] + offset);
      } else {
        HWY_UNROLL(7) for (int y = 0; y < size; ++y) rows[y] = Taps::load(padding);
      }
      offset += step;
      HWY_UNROLL(4) for (int group = 0; group < groups; ++group) {
        const bool pairs_columns = taps == 2 && group * taps + 1 == size;
        Bytes own[taps];
        HWY_UNROLL(4) for (int i = 0; i < taps; ++i) own[i] = rows[std::min(group * taps + i, size - 1)];
        if (pairs_columns) own[1] = std::exchange(previous, own[0]);
        I32 x[taps];
        Taps::interleave(own, x);
        HWY_UNROLL(7) for (int i = 0; i < open; ++i) {
          const int place = tap - i * stride;
          if (place >= 0 && !(pairs_columns && place % 2 == 1))
            accumulate(sums[i], x, [&](int v) QFUSE_INLINE {
              return holds_weights ? held[place][v] : weight(place * groups + group, v);
            });
        }
      }
    };

    HWY_UNROLL(7) for (int tap = 0; tap < size - stride; ++tap) add_column(tap);
    const auto finish_oldest = [&](I32(&finished)[taps]) QFUSE_INLINE {
      HWY_UNROLL(4) for (int v = 0; v < taps; ++v) finished[v] = sums[0][v];
      HWY_UNROLL(28) for (int i = taps; i < open * taps; ++i) sums[i / taps - 1][i % taps] = sums[i / taps][i % taps];
      start(sums[open - 1]);
    };
    I32 finished[taps];
    if constexpr (holds_weights) {
      // After `open` outputs the sums are back in their registers, so none is moved.
      for (int64_t left = outputs;;) HWY_UNROLL(3) for (int turn = 0; turn < open; ++turn) {
          HWY_UNROLL(2) for (int tap = size - stride; tap < size; ++tap) add_column(tap);
          finish_oldest(finished);
          store(finished);
          if (--left == 0) return;
        }
    }
    // An output is stored one round late, so that the long chain of its epilogue need not wait for its sums.
    start(finished);
    HWY_UNROLL(1) for (int64_t left = outputs; left > 0; --left) {
      HWY_UNROLL(2) for (int tap = size - stride; tap < size; ++tap) add_column(tap);
      if (left != outputs) store(finished);
      finish_oldest(finished);
    }
    store(finished);
  }

 private:
  HWY_INLINE void start(I32 (&sums)[taps]) const {
    HWY_UNROLL(4) for (int v = 0; v < taps; ++v) sums[v] = hn::Load(i32, start_ + v * lanes);
  }

  HWY_INLINE I32 weight(int64_t index, int v) const { return hn::Load(i32, weights_ + index * block + v * lanes); }

  static HWY_INLINE void accumulate(I32 (&sums)[taps], const I32 (&x)[taps], const auto& weight_of) {
    HWY_UNROLL(4) for (int v = 0; v < taps; ++v) sums[v] = Taps::dot(sums[v], x[v], weight_of(v));
  }

  HWY_INLINE void store(const I32 (&sums)[taps]) {
    constexpr bool whole = fill == Fill::whole;
    uint8_t* const twin = to_ + second_half_ * to_step_;
    if constexpr (finish == Finish::keep_sums && block == 64) {
      store_transposed(i32, sums, reinterpret_cast<int32_t*>(to_),
                       reinterpret_cast<int32_t*>(fill == Fill::twin ? twin : to_ + 2 * block));
    } else if constexpr (finish == Finish::keep_sums) {
      HWY_UNROLL(4) for (int v = 0; v < taps; ++v) store_parts(i32, sums[v], reinterpret_cast<int32_t*>(to_) + v * 4);
    } else {
      const auto level = [&](int v) __attribute__((always_inline)) {
        if constexpr (taps == 2 && finish == Finish::fixed_point)
          return requantizer_.level_of_product(sums[v], v * lanes);
        else
          return requantizer_.level(sums[v], v * lanes);
      };
      if constexpr (fill == Fill::twin)
        store_rows<2, false>(u8, requantizer_.bytes(level(0), level(1), level(2), level(3)), 2, to_, twin - to_,
                             channels_);
      else if constexpr (taps == 4)
        store_bytes<whole>(u8, requantizer_.bytes(level(0), level(1), level(2), level(3)), to_, channels_);
      else
        store_bytes<whole>(hn::Half<hn::ScalableTag<uint8_t>>(), requantizer_.bytes(level(0), level(1)), to_,
                           channels_);
    }
    to_ += to_step_;
  }

  /// The same as `store_parts` on four vectors of 16 lanes, with a place for each half of the channels.
  template <class D>
  static HWY_INLINE void store_transposed(D d, const I32* sums, int32_t* lower, int32_t* upper) {
    const I32 first[] = {hn::InterleaveEvenBlocks(d, sums[0], sums[1]), hn::InterleaveOddBlocks(d, sums[0], sums[1])};
    const I32 second[] = {hn::InterleaveEvenBlocks(d, sums[2], sums[3]), hn::InterleaveOddBlocks(d, sums[2], sums[3])};
    unrolled<2>([&](int i) QFUSE_INLINE {
      hn::Store(hn::ConcatLowerLower(d, second[i], first[i]), d, lower + i * lanes);
      hn::Store(hn::ConcatUpperUpper(d, second[i], first[i]), d, upper + i * lanes);
    });
  }

  /// Each four lanes go to their own channels.
  template <class D>
  static HWY_INLINE void store_parts(D d, hn::Vec<D> sums, int32_t* to) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      hn::Store(sums, d, to);
    } else {
      const hn::Half<D> half;
      store_parts(half, hn::LowerHalf(half, sums), to);
      store_parts(half, hn::UpperHalf(half, sums), to + hn::MaxLanes(half) * taps);
    }
  }

  const DepthwiseRow& row_;
  const int64_t channel_;
  const int64_t channels_;
  const int32_t* const weights_;
  const int32_t* const start_;
  const VectorRequantizer<finish> requantizer_;
  uint8_t* to_;
  const int64_t to_step_;
  /// Its first output. In a row of odd length, both halves have the middle one.
  const int64_t second_half_;
};

/// A size of 0 stands for any window.
template <class Taps, int size, int stride, Finish finish, Fill fill>
HWY_NOINLINE void convolve_blocks(const DepthwiseRow& row, Range channels) {
  const int64_t weights_per_lane = row.x.kernel * ceil_div(row.height, Taps::taps);
  for (int64_t channel = channels.begin; channel < channels.end; channel += Taps::taps * lanes) {
    BlockRow<Taps, finish, fill> block(row, channel, weights_per_lane);
    if constexpr (size == 0)
      block.convolve();
    else
      block.template slide<size, stride>();
  }
}

template <class Taps, int size, int stride, Finish finish>
void convolve_and_finish(const DepthwiseRow& row) {
  constexpr int64_t block = Taps::taps * lanes;
  const int64_t channels = row.sink.channels;
  const int64_t whole = channels - channels % block;
  if (whole > 0) convolve_blocks<Taps, size, stride, finish, Fill::whole>(row, {0, whole});
  if (whole == channels) return;
  if constexpr (size > 0 && is_twin_block(block, 1))
    if (is_twin_block(block, channels - whole))
      return convolve_blocks<Taps, size, stride, finish, Fill::twin>(row, {whole, channels});
  convolve_blocks<Taps, size, stride, finish, finish == Finish::keep_sums ? Fill::whole : Fill::partly>(
      row, {whole, channels});
}

template <class Taps, int size, int stride>
void convolve_blocks(const DepthwiseRow& row) {
  using enum Finish;
  if (row.sink.finish() == fixed_point) return convolve_and_finish<Taps, size, stride, fixed_point>(row);
  if (row.sink.finish() == requantize) return convolve_and_finish<Taps, size, stride, requantize>(row);
  convolve_and_finish<Taps, size, stride, keep_sums>(row);
}

template <class Taps>
void convolve(const DepthwiseRow& row) {
  const auto is = [&](int size, int stride) {
    return row.height == size && row.x.kernel == size && row.x.stride == stride && row.x.dilation == 1;
  };
  if (is(3, 1)) return convolve_blocks<Taps, 3, 1>(row);
  if (is(3, 2)) return convolve_blocks<Taps, 3, 2>(row);
  if (is(5, 1)) return convolve_blocks<Taps, 5, 1>(row);
  if (is(5, 2)) return convolve_blocks<Taps, 5, 2>(row);
  if (is(7, 1)) return convolve_blocks<Taps, 7, 1>(row);
  convolve_blocks<Taps, 0, 0>(row);
}

DepthwiseKernel describe_depthwise(Isa isa, bool wide) {
  if (wide) return {lanes, WordTaps::taps, convolve<WordTaps>};
  return with_dot(isa, []<class Dot>(Dot) {
    // A channel has too few weights to find them partners that fit in 16 bits.
    using Taps = std::conditional_t<Dot::native, ByteTaps<Dot>, WordTaps>;
    return DepthwiseKernel{lanes, Taps::taps, convolve<Taps>};
  });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

DepthwiseKernel depthwise_kernel(Isa isa, bool wide) { return QFUSE_FOR_ISA(isa, describe_depthwise)(isa, wide); }

}  // namespace qfuse::kernels
#endif
