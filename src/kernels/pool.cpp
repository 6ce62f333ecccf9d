#include "kernels/pool.hpp"

#include <limits>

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

/// Makes a kernel that calls `pool(buffers, patch, pixel, channels)`. A patch starts at the first of those channels.
template <class T, class Pool>
Kernel for_each_patch(const Pooling& pooling, int thread_limit, Pool pool) {
  const Geometry geometry = pooling.geometry;
  const int64_t channels = pooling.channels;
  const int threads =
      threads_for(geometry.output_pixels() * channels * geometry.taps(), reads_per_thread, thread_limit);
  const int64_t rows = geometry.output_rows();
  const int64_t parts = rows < tasks_for(threads) ? ceil_div(channels, channels_per_part) : 1;
  std::vector<std::pair<Range, int64_t>> columns;
  columns.reserve(geometry.x.output);
  for (int64_t x = 0; x < geometry.x.output; ++x)
    columns.emplace_back(geometry.x.real_taps(x), geometry.x.padded_taps(x).size());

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
        for (int64_t column = 0; column < x.output; ++column) {
          const auto [across, padded_columns] = columns[column];
          const Patch<T> patch{input + x.source(column, across.begin) * stride,
                               planes.size(),
                               taps.size(),
                               across.size(),
                               z.dilation * y.input * x.input * stride,
                               y.dilation * x.input * stride,
                               x.dilation * stride,
                               padded_rows * padded_columns};
          pool(buffers, patch, row * x.output + column, part);
        }
      }
    });
  };
}

/// Reduces a patch's channels with `combine(result, pixel's channel, channels left)`, and stores the results.
template <class D, class T, class Out, class Combine>
HWY_INLINE void reduce_channels(D d, hn::Vec<D> start, const Patch<T>& patch, int64_t channels, Out* to,
                                const Combine& combine) {
  constexpr int64_t width = hn::MaxLanes(d);
  const auto store = [&](hn::Vec<D> results, int64_t first, int64_t count) {
    if constexpr (std::is_same_v<Out, hwy::bfloat16_t>)
      store_up_to(hn::DemoteTo(bf16_per_lane, results), bf16_per_lane, to + first, count);
    else
      store_up_to(results, d, to + first, count);
  };
  int64_t channel = 0;
  for (; channel + 2 * width <= channels; channel += 2 * width) {
    hn::Vec<D> results[2] = {start, start};
    patch.reduce(results, [&](hn::Vec<D> result, const T* pixel, int i) {
      return combine(result, pixel + channel + i * width, width);
    });
    store(results[0], channel, width);
    store(results[1], channel + width, width);
  }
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
Kernel max_pool_of(const Pooling& pooling, int threads) {
  return for_each_patch<T>(
      pooling, threads, [](const Buffers& buffers, const Patch<T>& patch, int64_t pixel, Range channels) {
        using Lane = std::conditional_t<sizeof(T) == 1, uint8_t, float>;
        const hn::ScalableTag<Lane> d;
        const Lane lowest = std::is_same_v<Lane, float> ? -std::numeric_limits<Lane>::infinity() : 0;
        T* to = reinterpret_cast<T*>(buffers.output.data) + pixel * buffers.output.stride + channels.begin;
        reduce_channels(d, hn::Set(d, lowest), patch, channels.size(), to,
                        [&](auto largest, const T* from, int64_t left) {
                          if constexpr (std::is_same_v<Lane, float>)
                            return hn::Max(load_as_floats(from, left), largest);
                          else
                            return hn::Max(load_up_to(d, from, left), largest);
                        });
      });
}

Kernel max_pool(const Pooling& pooling, int threads) {
  if (pooling.dtype == DType::bf16) return max_pool_of<hwy::bfloat16_t>(pooling, threads);
  return pooling.dtype == DType::u8 ? max_pool_of<uint8_t>(pooling, threads) : max_pool_of<float>(pooling, threads);
}

template <class T, class Sum>
Kernel average_pool_of(const Pooling& pooling, bool counts_padding, Quantization input, Epilogue epilogue,
                       FinishBlock finish, int threads) {
  return for_each_patch<T>(
      pooling, threads,
      [=, epilogue = std::move(epilogue)](const Buffers& buffers, const Patch<T>& patch, int64_t pixel,
                                          Range channels) {
        const hn::ScalableTag<Sum> d;
        auto* sums = reinterpret_cast<Sum*>(thread_scratch(channels.size() * 4));
        const int64_t taps = patch.planes * patch.rows * patch.columns;
        reduce_channels(d, hn::Set(d, static_cast<Sum>(-taps * input.zero_point)), patch, channels.size(), sums,
                        [&](auto sum, const T* from, int64_t left) {
                          if constexpr (std::is_same_v<Sum, float>)
                            return hn::Add(sum, load_as_floats(from, left));
                          else
                            return hn::Add(sum, hn::PromoteTo(d, load_up_to(u8_per_lane, from, left)));
                        });
        const auto divisor = static_cast<float>(std::max<int64_t>(1, counts_padding ? patch.padded_taps : taps));
        finish(epilogue, {sums, dtype_of<Sum>, 0, {input.scale / divisor, 0}, {pixel, pixel + 1}, channels}, buffers);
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
