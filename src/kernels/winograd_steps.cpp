#include "kernels/winograd_steps.hpp"

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_steps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"
#include "kernels/tile_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace winograd;

constexpr int64_t width = vectors * lanes;
constexpr int64_t chunk_pairs = chunk / 2;
/// The bytes of one column of a pair of inputs in a vector, and of all that the pair has in a panel.
constexpr int64_t column_bytes = 6 * lanes;
constexpr int64_t pair_bytes = vectors * 3 * column_bytes;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<int16_t>> u8_per_word;
constexpr hn::Rebind<int8_t, hn::ScalableTag<int16_t>> i8_per_word;

template <class V>
HWY_INLINE V twice(V x) {
  return hn::Add(x, x);
}

template <class V>
HWY_INLINE V four_times(V x) {
  return hn::ShiftLeft<2>(x);
}

/// Along one axis, for the points 0, 1, -1, 2, -2 and infinity. `in(i)` and `out(i, value)` reach the elements.
HWY_INLINE void spread_inputs(const auto& in, const auto& out) {
  const I16 d[] = {in(0), in(1), in(2), in(3), in(4), in(5)};
  const I16 even_at_1 = hn::Sub(d[4], four_times(d[2]));
  const I16 odd_at_1 = hn::Sub(d[3], four_times(d[1]));
  const I16 even_at_2 = hn::Sub(d[4], d[2]);
  const I16 odd_at_2 = twice(hn::Sub(d[3], d[1]));
  out(0, hn::Add(four_times(hn::Sub(d[0], d[2])), even_at_2));
  out(1, hn::Add(even_at_1, odd_at_1));
  out(2, hn::Sub(even_at_1, odd_at_1));
  out(3, hn::Add(even_at_2, odd_at_2));
  out(4, hn::Sub(even_at_2, odd_at_2));
  out(5, hn::Sub(hn::Sub(d[5], d[3]), twice(odd_at_2)));
}

/// Each point's factors for the three taps, in 24ths. To keep the outer ones unsigned and all of them small,
/// `gather_outputs` negates the points 1 and -1 and takes the last one four times.
constexpr int8_t tap_factors[window][3] = {{6, 0, 0}, {4, 4, 4}, {4, -4, 4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}};

/// `tap_factors` again, along the other axis.
HWY_INLINE void spread_taps(const I16 (&g)[3], const auto& out) {
  const I16 even_at_1 = hn::Add(g[0], g[2]);
  const I16 even_at_2 = hn::Add(g[0], four_times(g[2]));
  out(0, hn::Mul(g[0], hn::Set(i16, 6)));
  out(1, four_times(hn::Add(even_at_1, g[1])));
  out(2, four_times(hn::Sub(even_at_1, g[1])));
  out(3, hn::Add(even_at_2, twice(g[1])));
  out(4, hn::Sub(even_at_2, twice(g[1])));
  out(5, hn::Mul(g[2], hn::Set(i16, 6)));
}

HWY_INLINE void gather_outputs(const auto& in, const auto& out) {
  const I32 m[] = {in(0), in(1), in(2), in(3), in(4), in(5)};
  const I32 even_at_1 = hn::Add(m[1], m[2]);
  const I32 odd_at_1 = hn::Sub(m[2], m[1]);
  const I32 even_at_2 = hn::Add(m[3], m[4]);
  const I32 odd_at_2 = twice(hn::Sub(m[3], m[4]));
  out(0, hn::Add(hn::Sub(m[0], even_at_1), even_at_2));
  out(1, hn::Add(odd_at_1, odd_at_2));
  out(2, hn::Sub(four_times(even_at_2), even_at_1));
  out(3, hn::Add(odd_at_1, four_times(hn::Add(odd_at_2, m[5]))));
}

void transform_inputs(const Tiles& tiles, const uint8_t* const* windows, int64_t row_stride, int64_t pixel_stride) {
  const auto [count, channels, inputs, products] = tiles;
  const int64_t point_stride = tiles.point_stride();
  for (int64_t tile = 0; tile < count; ++tile)
    for (int64_t channel = 0; channel < channels; channel += 2 * lanes) {
      const uint8_t* from = windows[tile] + channel;
      int16_t* to = inputs + channel / chunk * points * point_stride + tile * chunk + channel % chunk;
      I16 half_done[window][window];
      HWY_UNROLL(1) for (int y = 0; y < window; ++y, from += row_stride) {
        spread_inputs([&](int x)
                          QFUSE_INLINE { return hn::PromoteTo(i16, hn::LoadU(u8_per_word, from + x * pixel_stride)); },
                      [&](int x, I16 value) QFUSE_INLINE { half_done[x][y] = value; });
      }
      HWY_UNROLL(1) for (int x = 0; x < window; ++x, to += point_stride) {
        spread_inputs([&](int y) QFUSE_INLINE { return half_done[x][y]; },
                      [&](int y, I16 value) QFUSE_INLINE { hn::Store(value, i16, to + y * window * point_stride); });
      }
    }
}

/// The weights of one row of points, for a chunk of inputs.
using PointWeights = I32[window][chunk_pairs + 1][vectors];

HWY_NOINLINE void transform_weights(const int8_t* from, int64_t pairs, int64_t row, PointWeights& to) {
  const auto [top, middle, bottom] = tap_factors[row];
  const U8 outer_factors = hn::BitCast(u8, hn::Set(i16, static_cast<int16_t>(top + bottom * 256)));
  const I16 middle_factor = hn::Set(i16, middle);
  // Each of the six rows fetches a sixth of the next chunk.
  const int8_t* ahead = from + pairs * pair_bytes + row * pairs * pair_bytes / window;
  HWY_UNROLL(1) for (int64_t pair = 0; pair < pairs; ++pair, ahead += pair_bytes / window) {
    HWY_UNROLL(2)
    for (int64_t byte = 0; byte < pair_bytes / window; byte += cache_line) __builtin_prefetch(ahead + byte, 0, 2);
    HWY_UNROLL(2) for (int v = 0; v < vectors; ++v) {
      I16 columns[3];
      HWY_UNROLL(3) for (int x = 0; x < 3; ++x, from += column_bytes) {
        columns[x] = hn::Add(hn::SatWidenMulPairwiseAdd(i16, outer_factors, hn::LoadU(i8, from)),
                             hn::Mul(hn::PromoteTo(i16, hn::LoadU(i8_per_word, from + 4 * lanes)), middle_factor));
      }
      spread_taps(columns, [&](int x, I16 value) QFUSE_INLINE { to[x][pair][v] = hn::BitCast(i32, value); });
    }
  }
}

/// One point's share of a chunk.
struct PointProduct {
  const int16_t* inputs;
  const I32 (*weights)[vectors];
  int64_t pairs;
  int32_t* products;
  bool is_first;
};

template <class Dot, int rows, int used>
HWY_INLINE void multiply_group(const PointProduct& product, int64_t tile) {
  int32_t* products = product.products + tile * points * width;
  const auto* inputs = reinterpret_cast<const uint8_t*>(product.inputs + tile * chunk);
  I32 sums[rows][used];
  HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
    HWY_UNROLL(2) for (int v = 0; v < used; ++v) {
      sums[r][v] = product.is_first ? hn::Zero(i32) : hn::Load(i32, products + r * points * width + v * lanes);
    }
  }
  int64_t pair = 0;
  HWY_UNROLL(1) do {
    // The rows' next group follows them, and may be in the third cache.
    __builtin_prefetch(inputs + 2 * rows * chunk * 2 + pair * rows * 4);
    HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
      const I32 x = splat_quad(inputs + r * chunk * 2 + pair * 4);
      if constexpr (used == 1)
        sums[r][0] = Dot::dot(sums[r][0], &x, product.weights[pair]);
      else
        Dot::dot_two(sums[r], x, product.weights[pair]);
    }
  }
  while (++pair != product.pairs);
  HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
    HWY_UNROLL(2)
    for (int v = 0; v < used; ++v) hn::Store(sums[r][v], i32, products + r * points * width + v * lanes);
  }
}

template <class Dot, int used>
void multiply(const Tiles& given, const int8_t* panel) {
  constexpr int rows = lanes == 16 || used == 1 ? 8 : Dot::rows(vectors);
  const Tiles tiles = given;
  const int64_t groups = ceil_div(tiles.count, rows);
  const int16_t* inputs = tiles.inputs;
  PointWeights weights;
  for (int64_t first = 0; first < tiles.channels; first += chunk, panel += chunk_pairs * pair_bytes) {
    const int64_t pairs = std::min(chunk_pairs, (tiles.channels - first + 1) / 2);
    int32_t* products = tiles.products;
    HWY_UNROLL(1) for (int64_t y = 0; y < window; ++y) {
      transform_weights(panel, pairs, y, weights);
      HWY_UNROLL(1) for (int64_t x = 0; x < window; ++x, inputs += tiles.point_stride(), products += width) {
        const PointProduct product{inputs, weights[x], pairs, products, first == 0};
        for_each_tile<rows>(tiles.count, groups, [&]<int height>(int64_t tile) QFUSE_INLINE {
          multiply_group<Dot, height, used>(product, tile);
        });
      }
    }
  }
}

void transform_outputs(const int32_t* products, int64_t count, const int32_t* start, int32_t* sums) {
  const I32 ninth = hn::Set(i32, 0x38E38E39);  // Modulo 2^32.
  for (int64_t tile = 0; tile < count; ++tile)
    for (int64_t lane = 0; lane < width; lane += lanes) {
      const int32_t* from = products + tile * points * width + lane;
      int32_t* to = sums + tile * side * width + lane;
      const I32 first = hn::Load(i32, start + lane);
      I32 half_done[side][window];
      HWY_UNROLL(1) for (int x = 0; x < window; ++x, from += width) {
        gather_outputs([&](int y) QFUSE_INLINE { return hn::Load(i32, from + y * window * width); },
                       [&](int y, I32 value) QFUSE_INLINE { half_done[y][x] = value; });
      }
      HWY_UNROLL(1) for (int y = 0; y < side; ++y, to += count * side * width) {
        gather_outputs([&](int x) QFUSE_INLINE { return half_done[y][x]; },
                       [&](int x, I32 value) QFUSE_INLINE {
                         hn::Store(hn::Add(hn::ShiftRight<6>(hn::Mul(value, ninth)), first), i32, to + x * width);
                       });
      }
    }
}

template <Finish finish, bool whole>
void requantize_rows(const Sink sink, int64_t count) {
  const VectorRequantizer<finish> requantizer(sink);
  const auto store = [&]<int rows>(int64_t row) {
    I32 sums[rows][vectors];
    for (int r = 0; r < rows; ++r)
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Load(i32, sink.sums.data + (row + r) * width + v * lanes);
    store_tile<whole>(requantizer, sink, sums, row);
  };
  for (int64_t row = 0; row + 1 < count; row += 2) store.template operator()<2>(row);
  if (count % 2 != 0) store.template operator()<1>(count - 1);
}

void requantize(const Sink& sink, int64_t count) {
  with_store<vectors>(sink, [&]<Finish finish, bool whole> { requantize_rows<finish, whole>(sink, count); });
}

Steps describe_winograd(Isa isa) {
  return with_word_dot(isa, []<class Dot>(Dot) {
    return Steps{lanes, transform_inputs, {multiply<Dot, 1>, multiply<Dot, 2>}, transform_outputs, requantize};
  });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels::winograd {

Steps steps_for(Isa isa) { return QFUSE_FOR_ISA(isa, describe_winograd)(isa); }

}  // namespace qfuse::kernels::winograd
#endif
