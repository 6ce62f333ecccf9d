#include "kernels/float_depthwise.hpp"

#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/float_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/float_sink-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t macs_per_thread = 15'000;
/// A tile is this many neighbours in a row, by one vector of channels.
constexpr int tile_pixels = 8;

/// A row of the window that lies in the image.
struct Line {
  /// The first pixel of the input's row.
  const float* input;
  /// Where its weights start among those of a vector of channels.
  int64_t weights;
};

/// Some pixels of one output row.
struct Stretch {
  std::span<const Line> lines;
  int64_t input_stride;
  WindowAxis x;
  Range columns;
  /// For each vector of output channels: the bias, and then the taps.
  Rows<const float> weights;
  /// The first channel of the last one.
  int64_t last_vector;
  int64_t inputs;
  /// The input of each output channel, in whole vectors.
  const int32_t* sources;
  FloatSink sink;
};

/// A window of `width` taps slides by `stride`, so that each column is loaded once. With a width of 1, the taps of
/// any window take turns.
template <int width, int stride>
class Slide {
 public:
  static HWY_NOINLINE void convolve(const Stretch& stretch) {
    const WindowAxis& x = stretch.x;
    for (int64_t column = stretch.columns.begin; column < stretch.columns.end; column += tile_pixels) {
      const int64_t pixels = std::min<int64_t>(tile_pixels, stretch.columns.end - column);
      const bool inside = x.source(column, 0) >= 0 && x.source(column + tile_pixels - 1, x.kernel - 1) < x.input;
      const int64_t channels = stretch.sink.channels;
      const float* weights = stretch.weights.data;
      for (int64_t next = 0; next < channels; next += lanes, weights += stretch.weights.stride) {
        const int64_t channel = std::min(next, stretch.last_vector);
        F32 sums[tile_pixels][1];
        unrolled<tile_pixels>([&](int pixel) QFUSE_INLINE { sums[pixel][0] = hn::Load(f32, weights); });
        if (HWY_LIKELY(stretch.inputs == channels && channel + lanes <= channels)) {
          if (next % (cache_line / 4) == 0) fetch_next_tile(stretch, column + tile_pixels, channel);
          const auto load = [](const float* from) QFUSE_INLINE { return hn::LoadU(f32, from); };
          inside ? add_window<true>(stretch, column, channel, load, weights, sums)
                 : add_window<false>(stretch, column, channel, load, weights, sums);
        } else {
          // A last vector, or channels that have several filters each.
          const int32_t first = stretch.sources[channel];
          const auto picks =
              hn::IndicesFromVec(f32, hn::Sub(hn::Load(i32, stretch.sources + channel), hn::Set(i32, first)));
          const auto load = [&, left = stretch.inputs - first](const float* from)
                                QFUSE_INLINE { return hn::TableLookupLanes(load_up_to(f32, from, left), picks); };
          add_window<false>(stretch, column, first, load, weights, sums);
        }
        drain(stretch.sink, sums, column - stretch.columns.begin, channel, pixels);
      }
    }
  }

 private:
  /// A tile's loads skip from pixel to pixel, which the CPU does not foresee.
  static HWY_INLINE void fetch_next_tile(const Stretch& stretch, int64_t column, int64_t channel) {
    const int64_t step = stretch.input_stride;
    for (const Line& line : stretch.lines.last(std::min<size_t>(stride, stretch.lines.size()))) {
      const float* from = line.input + stretch.x.source(column, width - 1) * step + channel;
      unrolled<tile_pixels * stride>([&](int) QFUSE_INLINE {
        __builtin_prefetch(from);
        from += step;
        asm("" : "+r"(from));
      });
    }
  }

  template <bool inside, class Load>
  static HWY_INLINE void add_window(const Stretch& stretch, int64_t column, int64_t channel, const Load& load,
                                    const float* weights, F32 (&sums)[tile_pixels][1]) {
    const WindowAxis& x = stretch.x;
    const int64_t hop = width == 1 ? x.stride : 1;
    const int64_t step = hop * stretch.input_stride;
    for (const Line& line : stretch.lines)
      for (int64_t first_tap = 0; first_tap < (width == 1 ? x.kernel : 1); ++first_tap) {
        F32 w[width];
        unrolled<width>(
            [&](int tap) QFUSE_INLINE { w[tap] = hn::Load(f32, weights + line.weights + (first_tap + tap) * lanes); });
        int64_t source = x.source(column, first_tap);
        const float* from = line.input + source * stretch.input_stride + channel;
        unrolled<(tile_pixels - 1) * stride + width>([&](int index) QFUSE_INLINE {
          if (inside || HWY_LIKELY(static_cast<uint64_t>(source) < static_cast<uint64_t>(x.input))) {
            const F32 input = load(from);
            unrolled<tile_pixels>([&](int pixel) QFUSE_INLINE {
              const int tap = index - pixel * stride;
              if (tap >= 0 && tap < width) sums[pixel][0] = hn::MulAdd(input, w[tap], sums[pixel][0]);
            });
          }
          source += hop;
          from += step;
          // Or else the compiler keeps each column's place in a variable of its own, on the stack.
          asm("" : "+r"(from));
          if constexpr (!inside) asm("" : "+r"(source));
        });
      }
  }
};

using Convolve = void (*)(const Stretch&);

Convolve slide_for(const WindowAxis& x) {
  const auto is = [&](int64_t width, int64_t stride) {
    return x.kernel == width && x.stride == stride && x.dilation == 1;
  };
  if (is(3, 1)) return Slide<3, 1>::convolve;
  if (is(3, 2)) return Slide<3, 2>::convolve;
  if (is(5, 1)) return Slide<5, 1>::convolve;
  if (is(5, 2)) return Slide<5, 2>::convolve;
  return is(7, 1) ? Slide<7, 1>::convolve : Slide<1, 1>::convolve;
}

class FloatDepthwise final : public FloatLayer {
 public:
  FloatDepthwise(const FloatWeights& weights, Isa isa, PageHeap& heap)
      : isa_(isa),
        epilogue_(weights.epilogue, isa),
        inputs_(weights.shape.groups),
        channels_(weights.shape.outputs),
        last_vector_(overlaps(weights) ? channels_ - lanes : round_up(channels_, lanes) - lanes),
        vector_stride_((1 + weights.shape.taps()) * lanes),
        weights_(heap.take<float>(ceil_div(channels_, lanes) * vector_stride_)),
        sources_(heap.take<int32_t>(round_up(channels_, lanes))) {
    for (int64_t lane = 0; int32_t& source : sources_)
      source = static_cast<int32_t>(std::min(lane++ / (channels_ / inputs_), inputs_ - 1));
    for (int64_t lane = 0; lane < std::ssize(sources_); ++lane) {
      const int64_t channel = std::min(lane / lanes * lanes, last_vector_) + lane % lanes;
      if (channel == channels_) break;
      float* to = &weights_[lane / lanes * vector_stride_ + lane % lanes];
      *to = weights.bias(channel);
      for (int64_t tap = 0; tap < weights.shape.taps(); ++tap) to[(1 + tap) * lanes] = weights.at(channel, 0, tap);
    }
  }

  std::string kernel_name() const override { return formatted("depthwise:{}", isa_); }

  Kernel plan(const Geometry& geometry, int64_t /*input_stride*/, int thread_limit) const override {
    const int64_t macs = geometry.output_pixels() * round_up(channels_, lanes) * geometry.taps();
    const int threads = threads_for(macs, macs_per_thread, thread_limit);
    const int64_t tiles = geometry.output_rows() * ceil_div(geometry.x.output, tile_pixels);
    const int64_t tasks = std::min<int64_t>(tiles, macs > 16 * macs_per_thread ? tasks_for(threads) : threads);
    return [=, this, slide = slide_for(geometry.x)](const Buffers& buffers) {
      parallel_for(tasks, threads,
                   [&](int64_t task) { convolve(geometry, buffers, slide, split_evenly(tiles, tasks, task)); });
    };
  }

 private:
  /// A whole last vector that repeats some channels is faster than a partial one. An addend might be added twice.
  static bool overlaps(const FloatWeights& weights) {
    return weights.shape.outputs == weights.shape.groups && weights.shape.outputs > lanes &&
           !weights.epilogue.has_addend();
  }

  void convolve(const Geometry& geometry, const Buffers& buffers, Convolve slide, Range tiles) const {
    const auto& [batch, y, x, z] = geometry;
    const int64_t row_tiles = ceil_div(x.output, tile_pixels);
    const int64_t most_tiles = epilogue_.needs_buffer() ? ceil_div(256, channels_) : row_tiles;
    const int64_t line_bytes = round_up(z.kernel * y.kernel * static_cast<int64_t>(sizeof(Line)), cache_line);
    const int64_t sum_bytes = epilogue_.needs_buffer() ? most_tiles * tile_pixels * channels_ * 4 : 0;
    std::byte* scratch = thread_scratch(line_bytes + sum_bytes);
    auto* lines = reinterpret_cast<Line*>(scratch);
    const Rows<float> sums{reinterpret_cast<float*>(scratch + line_bytes), channels_};

    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t row = tile / row_tiles;
      const int64_t first = tile % row_tiles;
      const int64_t count = std::min({row_tiles - first, tiles.end - tile, most_tiles});
      const Range columns{first * tile_pixels, std::min((first + count) * tile_pixels, x.output)};
      const Range pixels{row * x.output + columns.begin, row * x.output + columns.end};
      slide({find_lines(geometry, buffers.input, row, lines),
             buffers.input.stride,
             x,
             columns,
             {weights_.data(), vector_stride_},
             last_vector_,
             inputs_,
             sources_.data(),
             epilogue_.sink(buffers, pixels.begin, {0, channels_}, sums)});
      if (epilogue_.needs_buffer()) epilogue_.finish(buffers, pixels, {0, channels_}, sums);
      tile += count;
    }
  }

  static std::span<const Line> find_lines(const Geometry& geometry, Rows<const std::byte> input, int64_t row,
                                          Line* lines) {
    const auto& [batch, y, x, z] = geometry;
    const int64_t plane = row / y.output;
    Line* next = lines;
    for (int64_t z_tap = 0; z_tap < z.kernel; ++z_tap) {
      const int64_t depth = z.source(plane % z.output, z_tap);
      const int64_t top = (plane / z.output * z.input + depth) * y.input;
      for (int64_t y_tap = 0; y_tap < y.kernel; ++y_tap)
        if (const int64_t source = y.source(row % y.output, y_tap);
            Range{0, z.input}.contains(depth) && Range{0, y.input}.contains(source))
          *next++ = {reinterpret_cast<const float*>(input.data) + (top + source) * x.input * input.stride,
                     (1 + (z_tap * y.kernel + y_tap) * x.kernel) * lanes};
    }
    return {lines, next};
  }

  Isa isa_;
  FloatEpilogue epilogue_;
  int64_t inputs_;
  int64_t channels_;
  int64_t last_vector_;
  int64_t vector_stride_;
  std::span<float> weights_;
  std::span<int32_t> sources_;
};

std::unique_ptr<FloatLayer> make_float_depthwise(const FloatWeights& weights, Isa isa, PageHeap& heap) {
  return std::make_unique<FloatDepthwise>(weights, isa, heap);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

std::unique_ptr<FloatLayer> pack_float_depthwise(const FloatWeights& weights, Isa isa, PageHeap& heap) {
  return QFUSE_FOR_ISA(isa, make_float_depthwise)(weights, isa, heap);
}

}  // namespace qfuse::kernels
#endif
