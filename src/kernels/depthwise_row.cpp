#include "kernels/depthwise_row.hpp"

#include <cstring>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_row.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"
#include "kernels/requantizer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

// `interleave` reads one pixel's block of channels from each of `taps` rows. Rows that the window doesn't have repeat
// another and meet zero weights.

struct WordTaps {
  static constexpr int taps = 2;

  static HWY_INLINE void interleave(const uint8_t* const* rows, I32* vectors) {
    const hn::Rebind<uint8_t, hn::ScalableTag<int16_t>> bytes;
    const I16 a = hn::PromoteTo(i16, hn::LoadU(bytes, rows[0]));
    const I16 b = hn::PromoteTo(i16, hn::LoadU(bytes, rows[1]));
    vectors[0] = hn::BitCast(i32, hn::InterleaveLower(i16, a, b));
    vectors[1] = hn::BitCast(i32, hn::InterleaveUpper(i16, a, b));
  }

  static HWY_INLINE I32 dot(I32 sum, I32 x, I32 w) {
    return pinned(hn::Add(sum, hn::WidenMulPairwiseAdd(i32, hn::BitCast(i16, x), hn::BitCast(i16, w))));
  }
};

template <class Dot>
struct ByteTaps {
  static constexpr int taps = 4;

  static HWY_INLINE void interleave(const uint8_t* const* rows, I32* vectors) {
    I16 lower[2];
    I16 upper[2];
    HWY_UNROLL(2) for (int64_t pair = 0; pair < 2; ++pair) {
      const U8 a = hn::LoadU(u8, rows[2 * pair]);
      const U8 b = hn::LoadU(u8, rows[2 * pair + 1]);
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

/// One block of channels along the row.
template <class Taps>
class BlockRow {
 public:
  static constexpr int taps = Taps::taps;
  static constexpr int64_t block = taps * lanes;

  HWY_INLINE BlockRow(const DepthwiseRow& row, int64_t channel)
      : row_(row),
        channel_(channel),
        weights_(row.weights + channel * row.x.kernel * ceil_div(row.height, taps)),
        sink_(moved_to(row.sink, channel)),
        requantizer_(sink_) {}

  /// Any window: every tap's column is read again.
  HWY_INLINE void convolve() const {
    const int64_t groups = ceil_div(row_.height, taps);
    for (int64_t output = 0; output < row_.x.output; ++output) {
      Sums sums = start();
      for (int64_t tap = 0; tap < row_.x.kernel; ++tap) {
        const int64_t column = row_.x.source(output, tap);
        for (int64_t group = 0; group < groups; ++group) {
          const uint8_t* rows[taps];
          HWY_UNROLL(4) for (int i = 0; i < taps; ++i) {
            const uint8_t* input = row_.inputs[std::min(group * taps + i, row_.height - 1)];
            const bool real = input != nullptr && column >= 0 && column < row_.x.input;
            rows[i] = real ? input + column * row_.input_stride + channel_ : row_.padding;
          }
          accumulate(sums, interleaved(rows), tap * groups + group);
        }
      }
      finish(sums, output);
    }
  }

  /// A square, undilated window: each column is read once, and added to all the outputs that it is part of.
  template <int size, int stride>
  HWY_INLINE void slide() const {
    constexpr int groups = (size + taps - 1) / taps;
    constexpr int open = (size + stride - 1) / stride;
    const uint8_t* inputs[size];
    int64_t steps[size];
    HWY_UNROLL(7) for (int y = 0; y < size; ++y) {
      inputs[y] = row_.inputs[y] != nullptr ? row_.inputs[y] + channel_ : row_.padding;
      steps[y] = row_.inputs[y] != nullptr ? row_.input_stride : 0;
    }
    int64_t column = -row_.x.pad_begin;
    if (column > 0) HWY_UNROLL(7) for (int y = 0; y < size; ++y) inputs[y] += column * steps[y];
    const auto width = static_cast<uint64_t>(row_.x.input);
    const uint8_t* const padding = row_.padding;

    Sums sums[open];
    HWY_UNROLL(7) for (Sums& pending : sums) pending = start();
    // `tap` is the column's place in the window of the oldest open output.
    const auto add_column = [&](int tap) __attribute__((always_inline)) {
      const bool real = static_cast<uint64_t>(column++) < width;
      HWY_UNROLL(4) for (int group = 0; group < groups; ++group) {
        const uint8_t* rows[taps];
        Sums x;
        if (HWY_LIKELY(real)) {
          HWY_UNROLL(4) for (int i = 0; i < taps; ++i) rows[i] = inputs[std::min(group * taps + i, size - 1)];
          x = interleaved(rows);
        } else {
          HWY_UNROLL(4) for (const uint8_t*& padded : rows) padded = padding;
          x = interleaved(rows);
        }
        HWY_UNROLL(7)
        for (int i = 0; i < open; ++i) if (tap >= i * stride)
            accumulate(sums[i], x, (tap - i * stride) * groups + group);
      }
      if (HWY_LIKELY(real)) HWY_UNROLL(7) for (int y = 0; y < size; ++y) inputs[y] += steps[y];
    };

    HWY_UNROLL(7) for (int tap = 0; tap < size - stride; ++tap) add_column(tap);
    HWY_UNROLL(1) for (int64_t output = 0, outputs = row_.x.output; output < outputs; ++output) {
      HWY_UNROLL(2) for (int tap = size - stride; tap < size; ++tap) add_column(tap);
      finish(sums[0], output);
      HWY_UNROLL(7) for (int i = 1; i < open; ++i) sums[i - 1] = sums[i];
      sums[open - 1] = start();
    }
  }

 private:
  struct Sums {
    I32 vectors[taps];
  };

  static HWY_INLINE Sink moved_to(Sink sink, int64_t channel) {
    sink.lane += channel;
    sink.channels -= channel;
    if (sink.requantizer != nullptr)
      sink.output.data += channel;
    else
      sink.sums.data += channel;
    return sink;
  }

  static HWY_INLINE Sums interleaved(const uint8_t* const* rows) {
    Sums x;
    Taps::interleave(rows, x.vectors);
    return x;
  }

  HWY_INLINE Sums start() const {
    Sums sums;
    HWY_UNROLL(4) for (int v = 0; v < taps; ++v) sums.vectors[v] = hn::Load(i32, start_ + v * lanes);
    return sums;
  }

  HWY_INLINE void accumulate(Sums& sums, const Sums& x, int64_t index) const {
    HWY_UNROLL(4)
    for (int v = 0; v < taps; ++v)
        sums.vectors[v] = Taps::dot(sums.vectors[v], x.vectors[v], hn::Load(i32, weights_ + index * block + v * lanes));
  }

  HWY_INLINE void finish(const Sums& sums, int64_t output) const {
    if (HWY_UNLIKELY(sink_.requantizer == nullptr)) return keep(sums, sink_.sums.data + output * sink_.sums.stride);
    F32 levels[taps];
    HWY_UNROLL(4) for (int v = 0; v < taps; ++v) levels[v] = requantizer_.level(sums.vectors[v], v);
    uint8_t* to = sink_.output.data + output * sink_.output.stride;
    if constexpr (taps == 4)
      store_up_to(requantizer_.bytes(levels[0], levels[1], levels[2], levels[3]), u8, to, sink_.channels);
    else
      store_up_to(requantizer_.bytes(levels[0], levels[1]), hn::Half<hn::ScalableTag<uint8_t>>(), to, sink_.channels);
  }

  /// Stores the sums in the order of their channels.
  static HWY_INLINE void keep(const Sums& sums, int32_t* to) {
    HWY_UNROLL(4) for (int64_t v = 0; v < taps; ++v) {
      HWY_ALIGN int32_t vector[lanes];
      hn::Store(sums.vectors[v], i32, vector);
      HWY_UNROLL(4)
      for (int64_t part = 0; part < lanes / 4; ++part) std::memcpy(to + (part * taps + v) * 4, vector + part * 4, 16);
    }
  }

  const DepthwiseRow& row_;
  const int64_t channel_;
  const int32_t* const weights_;
  const int32_t* const start_ = row_.start + channel_;
  const Sink sink_;
  const VectorRequantizer requantizer_;
};

/// A size of 0 stands for any window.
template <class Taps, int size, int stride>
HWY_NOINLINE void convolve_blocks(const DepthwiseRow& row) {
  for (int64_t channel = 0; channel < row.sink.channels; channel += BlockRow<Taps>::block) {
    const BlockRow<Taps> block(row, channel);
    if constexpr (size == 0)
      block.convolve();
    else
      block.template slide<size, stride>();
  }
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

DepthwiseKernel describe_depthwise(Isa isa) {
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

DepthwiseKernel depthwise_kernel(Isa isa) { return QFUSE_FOR_ISA(isa, describe_depthwise)(isa); }

}  // namespace qfuse::kernels
#endif
