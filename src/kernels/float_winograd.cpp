#include "kernels/float_winograd.hpp"

#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/float_winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/float_sink-inl.hpp"
#include "kernels/float_winograd_transforms-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using namespace float_winograd;

constexpr int64_t macs_per_thread = 50'000;
/// A block of tiles stays in a core's second cache, unless there are so many weights that reading them less often
/// matters more.
constexpr int64_t small_block = FloatGemm::row_grain;
constexpr int64_t max_block = 56;
constexpr int64_t many_weights = 384 << 10;
/// The squares of a tile's sums stay below this, unless it has an outlier such as a mask, an infinity or a NaN.
constexpr float tame_squares = 1e12F;

/// Where a tile's first output pixel lies.
struct Corner {
  int64_t image;
  int64_t row;
  int64_t column;
};

/// A block of tiles is transformed, and then goes through one panel after the other: a product for each of the points
/// of a tile, and the transform back.
template <int side>
class FloatWinograd final : public FloatLayer {
 public:
  FloatWinograd(const FloatWeights& weights, Isa isa, PageHeap& heap)
      : isa_(isa),
        gemm_(float_gemm(isa)),
        epilogue_(weights.epilogue, isa),
        inputs_(weights.shape.inputs()),
        outputs_(weights.shape.outputs),
        panels_(gemm_.panels_of(outputs_)),
        bias_(heap.take<float>(round_up(outputs_, lanes))),
        weights_(heap.take<float>(std::ssize(bias_) * points * inputs_)),
        taps_(heap.take<float>(std::ssize(bias_) * 9 * inputs_)),
        offsets_(inputs_) {
    for (int64_t tap = 0; tap < 9; ++tap)
      for (int64_t input = 0; input < inputs_; ++input)
        tap_offsets_.push_back(static_cast<int32_t>(((tap / 3 * span + tap % 3) * inputs_ + input) * 4));
    for (int32_t channel = 0; int32_t& offset : offsets_) offset = 4 * channel++;
    for (int64_t channel = 0; channel < outputs_; ++channel) bias_[channel] = weights.bias(channel);
    for (const Range panel : panels_)
      for (int64_t first = panel.begin; first < panel.end; first += lanes)
        for (int64_t input = 0; input < inputs_; ++input) pack(weights, panel, first, input);
  }

  std::string kernel_name() const override { return formatted("winograd{}:{}", side, isa_); }

  Kernel plan(const Geometry& geometry, int64_t /*input_stride*/, int thread_limit) const override {
    const int64_t tiles = geometry.batch * ceil_div(geometry.y.output, side) * ceil_div(geometry.x.output, side);
    const int threads = threads_for(tiles * std::ssize(weights_), macs_per_thread, thread_limit);
    int64_t blocks = ceil_div(tiles, std::ssize(weights_) > many_weights ? max_block : small_block);
    // Threads that share out the panels each transform the same tiles, and the others each read all the weights.
    const bool by_panels = blocks < threads && outputs_ > 2 * tiles;
    if (!by_panels) blocks = std::min(tiles, round_up(blocks, threads));
    const int64_t panel_parts = std::min(std::ssize(panels_), ceil_div(threads, blocks));
    return [=, this](const Buffers& buffers) {
      parallel_for(blocks * panel_parts, threads, [&](int64_t task) {
        const Range panels = split_evenly(std::ssize(panels_), panel_parts, task % panel_parts);
        run_task(geometry, buffers, split_evenly(tiles, blocks, task / panel_parts),
                 std::span(panels_).subspan(panels.begin, panels.size()));
      });
    };
  }

 private:
  static constexpr int span = side + 2;
  static constexpr int points = span * span;
  using Line = std::array<F32, span>;

  /// [point][input][channel]
  float* weights_of(Range panel) const { return &weights_[panel.begin * points * inputs_]; }

  /// [tap][input][channel]
  float* taps_of(Range panel) const { return &taps_[panel.begin * 9 * inputs_]; }

  void pack(const FloatWeights& weights, Range panel, int64_t first, int64_t input) {
    HWY_ALIGN float taps[9][lanes]{};
    // As vectors this would be gathers, which the emulator that checks AVX-512 decodes wrongly.
#pragma clang loop vectorize(disable)
    for (int64_t output = first; output < std::min(first + lanes, panel.end); ++output)
      for (int tap = 0; tap < 9; ++tap) taps[tap][output - first] = weights.at(output, input, tap);
    const auto mix = [](int point, const auto& tap) QFUSE_INLINE {
      const float* factors = Transform<side>::filter[point];
      return plus(plus(hn::Mul(hn::Set(f32, factors[0]), tap(0)), factors[1], tap(1)), factors[2], tap(2));
    };
    const int64_t width = round_up(panel.size(), lanes);
    for (int tap = 0; tap < 9; ++tap)
      std::copy_n(taps[tap], lanes, taps_of(panel) + (tap * inputs_ + input) * width + first - panel.begin);
    float* to = weights_of(panel) + input * width + first - panel.begin;
    for (int y = 0; y < span; ++y) {
      F32 row[3];
      for (int x = 0; x < 3; ++x)
        row[x] = mix(y, [&](int tap) QFUSE_INLINE { return hn::Load(f32, taps[tap * 3 + x]); });
      for (int x = 0; x < span; ++x, to += inputs_ * width)
        hn::Store(mix(x, [&](int tap) QFUSE_INLINE { return row[tap]; }), f32, to);
    }
  }

  /// From one point's matrix to the next. An odd number of cache lines spreads them over the cache's sets.
  static int64_t point_stride(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

  void run_task(const Geometry& geometry, const Buffers& buffers, Range tiles, std::span<const Range> panels) const {
    const int64_t count = tiles.size();
    const int64_t depth = round_up(inputs_, lanes);
    const int64_t widest = 4 * lanes;
    const int64_t input_stride = point_stride(count * depth);
    const int64_t most_sums = points * point_stride(count * widest);
    auto* inputs = reinterpret_cast<float*>(thread_scratch((points * (input_stride + inputs_) + most_sums) * 4));
    float* sums = inputs + points * input_stride;

    const int64_t across = ceil_div(geometry.x.output, side);
    const int64_t down = ceil_div(geometry.y.output, side);
    Corner corners[max_block];
    const uint8_t* rows[max_block];
    for (int64_t index = 0; index < count; ++index) {
      const int64_t tile = tiles.begin + index;
      corners[index] = {tile / across / down, tile / across % down * side, tile % across * side};
      rows[index] = reinterpret_cast<const uint8_t*>(inputs + index * depth);
      transform_input(geometry, buffers.input, corners[index], {inputs + index * depth, input_stride});
    }

    for (const Range panel : panels) {
      const int64_t width = round_up(panel.size(), lanes);
      const int64_t sum_stride = point_stride(count * width);
      FloatProduct product{.rows = rows, .row_count = count, .offsets = offsets_, .ahead = weights_of(panel)};
      for (int point = 0; point < points; ++point) {
        product.shift = point * input_stride * 4;
        product.weights = {product.ahead, width};
        product.ahead += inputs_ * width;
        product.sink = {{sums + point * sum_stride, width}, width};
        gemm_.multiply(product);
      }
      for (int64_t index = 0; index < count; ++index)
        if (const Rows<const float> own{sums + index * width, sum_stride}; HWY_LIKELY(is_tame(own, width)))
          transform_output(geometry, buffers, corners[index], own, panel);
        else
          convolve_directly(geometry, buffers, corners[index], panel, sums + most_sums);
    }
  }

  /// Each input reaches some of the first three points and the last one, along both axes.
  static HWY_INLINE bool is_tame(Rows<const float> sums, int64_t width) {
    constexpr int tested[] = {0, 1, 2, span - 1};
    F32 squares[4];
    std::fill_n(squares, 4, hn::Zero(f32));
    for (int64_t channel = 0; channel < width; channel += lanes)
      unrolled<16>([&](int i) QFUSE_INLINE {
        const F32 sum = hn::Load(f32, sums.data + (tested[i / 4] * span + tested[i % 4]) * sums.stride + channel);
        squares[i % 4] = hn::MulAdd(sum, sum, squares[i % 4]);
      });
    const F32 total = hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3]));
    return hn::AllTrue(f32, hn::Lt(total, hn::Set(f32, tame_squares)));
  }

  /// The transforms would spread an outlier over the whole tile. `patch` has room for the tile's inputs.
  HWY_NOINLINE void convolve_directly(const Geometry& geometry, const Buffers& buffers, Corner corner, Range panel,
                                      float* patch) const {
    const auto& [batch, y, x, z] = geometry;
    const auto* input = reinterpret_cast<const float*>(buffers.input.data);
    const uint8_t* windows[points];
    for (int point = 0; point < points; ++point) {
      const int64_t row = y.source(corner.row, point / span);
      const int64_t column = x.source(corner.column, point % span);
      float* to = patch + point * inputs_;
      windows[point] = reinterpret_cast<const uint8_t*>(to);
      if (Range{0, y.input}.contains(row) && Range{0, x.input}.contains(column))
        std::copy_n(input + ((corner.image * y.input + row) * x.input + column) * buffers.input.stride, inputs_, to);
      else
        std::fill_n(to, inputs_, 0.0F);
    }
    HWY_ALIGN float buffer[side * 4 * lanes];
    const Rows<float> sums{buffer, 4 * lanes};
    const int64_t columns = std::min<int64_t>(side, x.output - corner.column);
    for (int64_t row = 0; row < std::min<int64_t>(side, y.output - corner.row); ++row) {
      const int64_t pixel = (corner.image * y.output + corner.row + row) * x.output + corner.column;
      gemm_.multiply({.rows = windows + row * span,
                      .row_count = columns,
                      .offsets = tap_offsets_,
                      .weights = {taps_of(panel), round_up(panel.size(), lanes)},
                      .start = &bias_[panel.begin],
                      .sink = epilogue_.sink(buffers, pixel, panel, sums)});
      if (epilogue_.needs_buffer()) epilogue_.finish(buffers, {pixel, pixel + columns}, panel, sums);
    }
  }

  /// `to` has a row for each point.
  HWY_NOINLINE void transform_input(const Geometry& geometry, Rows<const std::byte> input, Corner corner,
                                    Rows<float> to) const {
    const auto& [batch, y, x, z] = geometry;
    const int64_t top = y.source(corner.row, 0);
    const int64_t left = x.source(corner.column, 0);
    const int64_t row_step = x.input * input.stride;
    const float* first =
        reinterpret_cast<const float*>(input.data) + (corner.image * y.input + top) * row_step + left * input.stride;
    const auto transform = [&](int64_t channel, const auto& load) QFUSE_INLINE {
      Line lines[span];
      HWY_UNROLL(1) for (int row = 0; row < span; ++row) {
        Line line;
        const float* from = first + row * row_step + channel;
        unrolled<span>([&](int column)
                           QFUSE_INLINE { line[column] = load(from + column * input.stride, row, column); });
        lines[row] = Transform<side>::input(line);
      }
      HWY_UNROLL(1) for (int column = 0; column < span; ++column) {
        Line line;
        unrolled<span>([&](int row) QFUSE_INLINE { line[row] = lines[row][column]; });
        line = Transform<side>::input(line);
        float* place = to.data + column * to.stride + channel;
        unrolled<span>([&](int row) QFUSE_INLINE { hn::StoreU(line[row], f32, place + row * span * to.stride); });
      }
    };
    const bool inside = top >= 0 && top + span <= y.input && left >= 0 && left + span <= x.input;
    for (int64_t next = 0; next < inputs_; next += lanes) {
      // The last vector overlaps the one before, if there is one.
      const int64_t channel = std::max<int64_t>(0, std::min(next, inputs_ - lanes));
      // The CPU does not foresee loads that skip from pixel to pixel. These are the next tile's.
      for (int row = 0; next % (cache_line / 4) == 0 && row < span; ++row)
        unrolled<side>([&](int column) QFUSE_INLINE {
          __builtin_prefetch(first + row * row_step + (span + column) * input.stride + channel);
        });
      if (inside && channel + lanes <= inputs_)
        transform(channel, [](const float* from, int, int) QFUSE_INLINE { return hn::LoadU(f32, from); });
      else
        transform(channel, [&](const float* from, int row, int column) QFUSE_INLINE {
          const bool real = Range{0, y.input}.contains(top + row) && Range{0, x.input}.contains(left + column);
          return real ? load_up_to(f32, from, inputs_ - channel) : hn::Zero(f32);
        });
    }
  }

  /// `from` has a row for each point.
  HWY_NOINLINE void transform_output(const Geometry& geometry, const Buffers& buffers, Corner corner,
                                     Rows<const float> from, Range panel) const {
    const auto& [batch, y, x, z] = geometry;
    const int64_t rows = std::min<int64_t>(side, y.output - corner.row);
    const int64_t columns = std::min<int64_t>(side, x.output - corner.column);
    const int64_t pixel = (corner.image * y.output + corner.row) * x.output + corner.column;
    HWY_ALIGN float buffer[side * side][4 * lanes];
    const FloatSink sink = epilogue_.sink(buffers, pixel, panel, {buffer[0], 4 * lanes});
    const int64_t row_pixels = epilogue_.needs_buffer() ? side : x.output;

    for (int64_t channel = 0; channel < panel.size(); channel += lanes) {
      std::array<F32, side> lines[span];
      HWY_UNROLL(1) for (int column = 0; column < span; ++column) {
        Line line;
        const float* place = from.data + column * from.stride + channel;
        unrolled<span>([&](int row) QFUSE_INLINE { line[row] = hn::Load(f32, place + row * span * from.stride); });
        lines[column] = Transform<side>::output(line);
      }
      const F32 bias = hn::Load(f32, &bias_[panel.begin + channel]);
      HWY_UNROLL(1) for (int64_t row = 0; row < rows; ++row) {
        Line line;
        unrolled<span>([&](int column) QFUSE_INLINE { line[column] = lines[column][row]; });
        const std::array<F32, side> results = Transform<side>::output(line);
        F32 sums[side][1];
        unrolled<side>([&](int column) QFUSE_INLINE { sums[column][0] = hn::Add(results[column], bias); });
        drain(sink, sums, row * row_pixels, channel, columns);
      }
    }
    for (int64_t row = 0; epilogue_.needs_buffer() && row < rows; ++row)
      epilogue_.finish(buffers, {pixel + row * x.output, pixel + row * x.output + columns}, panel,
                       {buffer[row * side], 4 * lanes});
  }

  Isa isa_;
  FloatGemm gemm_;
  FloatEpilogue epilogue_;
  int64_t inputs_;
  int64_t outputs_;
  std::vector<Range> panels_;
  std::span<float> bias_;
  std::span<float> weights_;
  std::span<float> taps_;
  std::vector<int32_t> offsets_;
  std::vector<int32_t> tap_offsets_;
};

std::unique_ptr<FloatLayer> make_float_winograd(const FloatWeights& weights, int side, Isa isa, PageHeap& heap) {
  if (side == 2) return std::make_unique<FloatWinograd<2>>(weights, isa, heap);
  return std::make_unique<FloatWinograd<4>>(weights, isa, heap);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

std::unique_ptr<FloatLayer> pack_float_winograd(const FloatWeights& weights, int side, Isa isa, PageHeap& heap) {
  return QFUSE_FOR_ISA(isa, make_float_winograd)(weights, side, isa, heap);
}

}  // namespace qfuse::kernels
#endif
