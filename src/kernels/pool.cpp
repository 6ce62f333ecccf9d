#include "kernels/pool.hpp"

#include <limits>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bands-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace bands;

/// The floats that wait for an average's epilogue together.
constexpr int64_t block_floats = 2 << 10;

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
