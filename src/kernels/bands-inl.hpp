// How a pool walks its input: band by band, and window by window.
#if defined(QFUSE_KERNELS_BANDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_BANDS_INL
#undef QFUSE_KERNELS_BANDS_INL
#else
#define QFUSE_KERNELS_BANDS_INL
#endif

#include <span>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/pool.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE::bands {

inline constexpr int64_t reads_per_thread = 16 << 10;
inline constexpr int64_t channels_per_part = 256;

/// The real input pixels under one output pixel.
template <class T>
struct Patch {
  const T* first;
  int64_t planes;
  int64_t rows;
  int64_t columns;
  int64_t plane_step;
  int64_t row_step;
  int64_t column_step;
  /// The taps that it has if the padding counts.
  int64_t padded_taps;

  /// Reduces `count` vectors of channels at once, which hides the latency of `combine`.
  template <int count, class V, class Combine>
  HWY_INLINE void reduce(V (&results)[count], const Combine& combine) const {
    const auto reduce_plane = [&](const T* plane) __attribute__((always_inline)) {
      for (int64_t y = 0; y < rows; ++y)
        for (int64_t x = 0; x < columns; ++x) {
          const T* pixel = plane + y * row_step + x * column_step;
          HWY_UNROLL(4) for (int i = 0; i < count; ++i) results[i] = combine(results[i], pixel, i);
        }
    };
    // A third loop would slow the small windows of images.
    if (HWY_LIKELY(planes == 1)) return reduce_plane(first);
    for (int64_t z = 0; z < planes; ++z) reduce_plane(first + z * plane_step);
  }
};

/// A window's real taps along a row, and the taps that it has if the padding counts.
struct Across {
  int64_t first_column;
  int64_t columns;
  int64_t padded_taps;
};

/// The input rows under one row of the output, from the first of some channels on.
template <class T>
struct Band {
  /// At column 0, with no columns.
  Patch<T> rows;
  int64_t pixel_stride;
  std::span<const Across> windows;
  /// Of the output.
  int64_t first_pixel;
  Range channels;

  HWY_INLINE Patch<T> under(Across window) const {
    Patch<T> patch = rows;
    patch.first += window.first_column * pixel_stride;
    patch.columns = window.columns;
    patch.padded_taps *= window.padded_taps;
    return patch;
  }
};

/// Makes a kernel that calls `pool(buffers, band)`.
template <class T, class Pool>
Kernel for_each_band(const Pooling& pooling, int thread_limit, Pool pool) {
  const Geometry geometry = pooling.geometry;
  const int64_t channels = pooling.channels;
  const int threads =
      threads_for(geometry.output_pixels() * channels * geometry.taps(), reads_per_thread, thread_limit);
  const int64_t rows = geometry.output_rows();
  const int64_t parts = rows < tasks_for(threads) ? ceil_div(channels, channels_per_part) : 1;
  std::vector<Across> windows(geometry.x.output);
  for (int64_t x = 0; x < geometry.x.output; ++x) {
    const Range taps = geometry.x.real_taps(x);
    windows[x] = {geometry.x.source(x, taps.begin), taps.size(), geometry.x.padded_taps(x).size()};
  }

  return [=](const Buffers& buffers) {
    parallel_ranges(rows * parts, threads, [&](Range range) {
      const auto [batch, y, x, z] = geometry;
      const int64_t stride = buffers.input.stride;
      for (int64_t index = range.begin; index < range.end; ++index) {
        const int64_t row = index / parts;
        const Range part = split_evenly(channels, parts, index % parts, cache_line);
        const Range taps = y.real_taps(row % y.output);
        const int64_t plane = row / y.output;
        const Range planes = z.real_taps(plane % z.output);
        const int64_t padded_rows = z.padded_taps(plane % z.output).size() * y.padded_taps(row % y.output).size();
        const int64_t front = plane / z.output * z.input + z.source(plane % z.output, planes.begin);
        const int64_t top = front * y.input + y.source(row % y.output, taps.begin);
        const T* input = reinterpret_cast<const T*>(buffers.input.data) + top * x.input * stride + part.begin;
        const Patch<T> band{input,
                            planes.size(),
                            taps.size(),
                            0,
                            z.dilation * y.input * x.input * stride,
                            y.dilation * x.input * stride,
                            x.dilation * stride,
                            padded_rows};
        pool(buffers, Band<T>{band, stride, windows, row * x.output, part});
      }
    });
  };
}

/// Reduces a patch's channels with `combine(result, pixel's channel, channels left)`, and calls `store(results, first
/// channel, channels left)`.
template <class D, class T, class Combine, class Store>
HWY_INLINE void reduce_channels(D d, hn::Vec<D> start, const Patch<T>& patch, int64_t channels, const Combine& combine,
                                const Store& store) {
  constexpr int64_t width = hn::MaxLanes(d);
  int64_t channel = 0;
  const auto in_steps_of = [&]<int count>() __attribute__((always_inline)) {
    for (; channel + count * width <= channels; channel += count * width) {
      hn::Vec<D> results[count];
      std::fill_n(results, count, start);
      patch.reduce(results, [&](hn::Vec<D> result, const T* pixel, int i) {
        return combine(result, pixel + channel + i * width, width);
      });
      HWY_UNROLL(4) for (int i = 0; i < count; ++i) store(results[i], channel + i * width, width);
    }
  };
  in_steps_of.template operator()<4>();
  in_steps_of.template operator()<2>();
  for (; channel < channels; channel += width) {
    hn::Vec<D> results[1] = {start};
    // Bytes may be read past their end, which is much cheaper than masking the load.
    const int64_t left = sizeof(T) == 1 ? width : channels - channel;
    patch.reduce(results,
                 [&](hn::Vec<D> result, const T* pixel, int) { return combine(result, pixel + channel, left); });
    store(results[0], channel, channels - channel);
  }
}

}  // namespace qfuse::kernels::HWY_NAMESPACE::bands
HWY_AFTER_NAMESPACE();

#endif
