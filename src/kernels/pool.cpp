#include "kernels/pool.hpp"

#include <limits>
#include <span>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t reads_per_thread = 16 << 10;
constexpr int64_t channels_per_part = 256;
/// The floats that wait for an average's epilogue together.
constexpr int64_t block_floats = 2 << 10;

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

template <class T>
HWY_NOINLINE void store_maxima(const Band<T>& band, Rows<T> to) {
  using Lane = std::conditional_t<sizeof(T) == 1, uint8_t, float>;
  const hn::ScalableTag<Lane> d;
  const Lane lowest = std::is_same_v<Lane, float> ? -std::numeric_limits<Lane>::infinity() : 0;
  const auto larger = [&](auto largest, const T* from, int64_t left) {
    if constexpr (std::is_same_v<Lane, float>)
      return hn::Max(load_as_floats(from, left), largest);
    else
      return hn::Max(load_up_to(d, from, left), largest);
  };
  const auto store = [&](auto maxima, int64_t channel, int64_t left) {
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>)
      store_up_to(hn::DemoteTo(bf16_per_lane, maxima), bf16_per_lane, to.data + channel, left);
    else
      store_up_to(maxima, d, to.data + channel, left);
  };
  for (const Band<T> own = band; const Across window : own.windows) {
    reduce_channels(d, hn::Set(d, lowest), own.under(window), own.channels.size(), larger, store);
    to.data += to.stride;
  }
}

template <class T>
Kernel max_pool_of(const Pooling& pooling, int threads) {
  // Windows that overlap much share the maxima of their columns.
  const WindowAxis x = pooling.geometry.x;
  const int64_t height = pooling.geometry.taps() / x.kernel;
  std::vector<Across> columns;
  if (2 * (x.input * height + x.output * x.kernel) < x.output * x.kernel * height)
    for (int64_t column = 0; column < x.input; ++column) columns.push_back({column, 1, 1});

  return for_each_band<T>(pooling, threads, [=](const Buffers& buffers, Band<T> band) {
    if (!columns.empty()) {
      const int64_t stride = band.channels.size();
      T* maxima = reinterpret_cast<T*>(thread_scratch(x.input * stride * static_cast<int64_t>(sizeof(T))));
      store_maxima(Band<T>{band.rows, band.pixel_stride, columns, 0, band.channels}, {maxima, stride});
      band.rows = {maxima, 1, 1, 0, 0, 0, x.dilation * stride, 1};
      band.pixel_stride = stride;
    }
    const auto [output, stride] = buffers.output;
    store_maxima(band, {reinterpret_cast<T*>(output) + band.first_pixel * stride + band.channels.begin, stride});
  });
}

Kernel max_pool(const Pooling& pooling, int threads) {
  if (pooling.dtype == DType::bf16) return max_pool_of<hwy::bfloat16_t>(pooling, threads);
  return pooling.dtype == DType::u8 ? max_pool_of<uint8_t>(pooling, threads) : max_pool_of<float>(pooling, threads);
}

/// Adds up a patch's channels, as `Sum`.
template <class Sum, class T, class Store>
HWY_INLINE void add_up(const Patch<T>& patch, int64_t channels, int32_t zero_point, const Store& store) {
  const hn::ScalableTag<Sum> d;
  const auto add = [&](auto sum, const T* from, int64_t left) {
    if constexpr (std::is_same_v<Sum, float>)
      return hn::Add(sum, load_as_floats(from, left));
    else
      return hn::Add(sum, hn::PromoteTo(d, load_up_to(u8_per_lane, from, left)));
  };
  const int64_t taps = patch.planes * patch.rows * patch.columns;
  reduce_channels(d, hn::Set(d, static_cast<Sum>(-taps * zero_point)), patch, channels, add, store);
}

/// Each thread adds up the pixels that it wrote, in runs, and the caller adds up those.
template <class T>
Kernel average_of_runs(const Pooling& pooling, Epilogue epilogue, FinishBlock finish, int thread_limit) {
  const int64_t batch = pooling.geometry.batch;
  const int64_t pixels = pooling.geometry.x.input;
  const int64_t channels = pooling.channels;
  const int64_t runs = ceil_div(pixels, pixels_per_run);
  const int64_t width = round_up(channels, cache_line / 4);
  const int threads = threads_for(batch * pixels * channels, reads_per_thread, thread_limit);
  return [=, epilogue = std::move(epilogue)](const Buffers& buffers) {
    auto* sums = reinterpret_cast<float*>(thread_scratch(batch * runs * width * 4));
    const auto add_rows = [&]<class E>(const E* first, int64_t count, int64_t stride, float* to) {
      add_up<float>(Patch<E>{first, 1, 1, count, 0, 0, stride, 1}, channels, 0,
                    [&](F32 sum, int64_t channel, int64_t) { hn::Store(sum, f32, to + channel); });
    };
    parallel_ranges(batch * runs, threads, [&](Range range) {
      const auto [input, stride] = buffers.input;
      for (int64_t run = range.begin; run < range.end; ++run) {
        const int64_t first = run % runs * pixels_per_run;
        add_rows(reinterpret_cast<const T*>(input) + (run / runs * pixels + first) * stride,
                 std::min(pixels_per_run, pixels - first), stride, sums + run * width);
      }
    });
    for (int64_t image = 0; image < batch; ++image)
      add_rows(sums + image * runs * width, runs, width, sums + image * width);
    finish(epilogue, {sums, DType::f32, width, {1 / static_cast<float>(pixels), 0}, {0, batch}, {0, channels}},
           buffers);
  };
}

template <class T, class Sum>
Kernel average_pool_of(const Pooling& pooling, bool counts_padding, Quantization input, Epilogue epilogue,
                       FinishBlock finish, int threads) {
  if constexpr (std::is_same_v<Sum, float>) {
    const auto& [batch, y, x, z] = pooling.geometry;
    if (x == WindowAxis{.input = x.input, .kernel = x.input} && y == WindowAxis{} && z == y && x.input > pixels_per_run)
      return average_of_runs<T>(pooling, std::move(epilogue), finish, threads);
  }
  return for_each_band<T>(pooling, threads, [=, epilogue = std::move(epilogue)](const Buffers& buffers, Band<T> band) {
    const int64_t width = round_up(band.channels.size(), lanes);
    const int64_t block = ceil_div(block_floats, width);
    auto* means = reinterpret_cast<float*>(thread_scratch(block * width * 4));
    for (int64_t first = 0; first < std::ssize(band.windows); first += block) {
      const int64_t count = std::min(block, std::ssize(band.windows) - first);
      for (int64_t index = 0; index < count; ++index) {
        const Patch<T> patch = band.under(band.windows[first + index]);
        const int64_t taps = counts_padding ? patch.padded_taps : patch.planes * patch.rows * patch.columns;
        const F32 factor = hn::Set(f32, input.scale / static_cast<float>(std::max<int64_t>(1, taps)));
        add_up<Sum>(patch, band.channels.size(), input.zero_point, [&](auto sum, int64_t channel, int64_t) {
          if constexpr (std::is_same_v<Sum, float>)
            hn::Store(hn::Mul(sum, factor), f32, means + index * width + channel);
          else
            hn::Store(hn::Mul(hn::ConvertTo(f32, sum), factor), f32, means + index * width + channel);
        });
      }
      const int64_t pixel = band.first_pixel + first;
      finish(epilogue, {means, DType::f32, width, {}, {pixel, pixel + count}, band.channels}, buffers);
    }
  });
}

Kernel average_pool(const Pooling& pooling, bool counts_padding, Quantization input, Epilogue epilogue,
                    FinishBlock finish, int threads) {
  const auto plan = pooling.dtype == DType::u8     ? average_pool_of<uint8_t, int32_t>
                    : pooling.dtype == DType::bf16 ? average_pool_of<hwy::bfloat16_t, float>
                                                   : average_pool_of<float, float>;
  return plan(pooling, counts_padding, input, std::move(epilogue), finish, threads);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

Kernel plan_max_pool(const Pooling& pooling, Isa isa, int threads) {
  return QFUSE_FOR_ISA(isa, max_pool)(pooling, threads);
}

Kernel plan_average_pool(const Pooling& pooling, bool counts_padding, Quantization input, Epilogue epilogue, Isa isa,
                         int threads) {
  const int64_t taps = pooling.geometry.taps();
  require(pooling.dtype != DType::u8 || taps <= std::numeric_limits<int32_t>::max() / 255,
          "its window of {} bytes overflows a 32-bit sum", taps);
  return QFUSE_FOR_ISA(isa, average_pool)(pooling, counts_padding, input, std::move(epilogue), finish_block_for(isa),
                                          threads);
}

}  // namespace qfuse::kernels
#endif
