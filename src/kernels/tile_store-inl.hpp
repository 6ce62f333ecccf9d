// How a tile of sums, pixels by vectors of channels, becomes rows of bytes.
#if defined(QFUSE_KERNELS_TILE_STORE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_TILE_STORE_INL
#undef QFUSE_KERNELS_TILE_STORE_INL
#else
#define QFUSE_KERNELS_TILE_STORE_INL
#endif

#include <array>

#include "kernels/requantizer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// Puts the bytes of four packed vectors back in the order of their lanes.
HWY_INLINE U8 in_lane_order(U8 packed) {
  if constexpr (lanes == 4) return packed;
  static constexpr auto sources = [] {
    std::array<int32_t, lanes> quads{};
    for (int quad = 0; quad < lanes; ++quad)
      quads[quad] = static_cast<int32_t>(quad % (lanes / 4) * 4 + quad / (lanes / 4));
    return quads;
  }();
  return hn::BitCast(u8, hn::TableLookupLanes(hn::BitCast(i32, packed), hn::SetTableIndices(i32, sources.data())));
}

/// Stores the first `rows` of the `parts` equal parts of `bytes`, one to a row.
template <int parts, bool whole, class D>
HWY_INLINE void store_rows(D d, hn::Vec<D> bytes, int rows, uint8_t* to, int64_t stride, int64_t channels) {
  if constexpr (parts > 1) {
    const hn::Half<D> half;
    constexpr int lower = parts / 2;
    store_rows<lower, whole>(half, hn::LowerHalf(half, bytes), rows, to, stride, channels);
    if (rows > lower)
      store_rows<lower, whole>(half, hn::UpperHalf(half, bytes), rows - lower, to + lower * stride, stride, channels);
  } else {
    store_bytes<whole>(d, bytes, to, channels);
  }
}

/// Four vectors become one of bytes: one row of a wide panel, or several rows of a narrow one.
template <bool whole, Finish finish, int rows, int vectors>
HWY_INLINE void store_tile(const VectorRequantizer<finish>& requantizer, const Sink& sink,
                           const I32 (&sums)[rows][vectors], int64_t row) {
  constexpr int together = 4 / vectors;
  I32 levels[rows][vectors];
  HWY_UNROLL(4) for (int v = 0; v < vectors; ++v) {
    HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
      levels[r][v] = requantizer.level(sums[r][v], v * lanes, sink.addend.data + (row + r) * sink.addend.stride);
    }
  }
  U8 bytes[rows];
  HWY_UNROLL(8) for (int first = 0; first < rows; first += together) {
    const auto level = [&](int i) __attribute__((always_inline)) {
      return levels[std::min(first + std::min(i / vectors, together - 1), rows - 1)][i % vectors];
    };
    bytes[first] = in_lane_order(requantizer.bytes(level(0), level(1), level(2), level(3)));
  }
  HWY_UNROLL(8)
  for (int first = 0; first < rows; first += together)
    store_rows<together, whole>(u8, bytes[first], rows - first, sink.output.data + (row + first) * sink.output.stride,
                                sink.output.stride, sink.channels);
}

/// Calls `work<finish, whole>()` for a sink that has a requantizer. `whole` says that every lane is a real channel and
/// that a row's bytes fill a vector, or a half or a quarter of one.
template <int vectors, class Work>
void with_store(const Sink& sink, const Work& work) {
  const auto with_width = [&]<Finish finish> {
    // AVX-512 masks a store for free.
    if constexpr (lanes < 16)
      if (sink.channels == vectors * lanes) return work.template operator()<finish, true>();
    work.template operator()<finish, false>();
  };
  using enum Finish;
  if (sink.finish() == fixed_point) return with_width.template operator()<fixed_point>();
  if (sink.finish() == requantize) return with_width.template operator()<requantize>();
  with_width.template operator()<add_and_requantize>();
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
