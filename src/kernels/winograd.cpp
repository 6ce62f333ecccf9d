#include "kernels/winograd.hpp"

#include <numeric>

#include "base/thread_pool.hpp"
#include "kernels/gemm.hpp"
#include "kernels/int8_ending.hpp"
#include "kernels/targets.hpp"
#include "kernels/windows.hpp"
#include "kernels/winograd_steps.hpp"

namespace qfuse::kernels {
namespace {

using namespace winograd;

/// More tiles share one transform of the weights, and fewer stay in the second cache.
constexpr int64_t usual_block = 48;
/// For so many inputs that the usual block would not stay there either.
constexpr int64_t max_block = 96;
constexpr int64_t cycles_per_thread = 5'000;

/// Each tile is a pixel of its own, under a wider window.
Geometry tiles_of(Geometry geometry) {
  for (WindowAxis* axis : {&geometry.y, &geometry.x}) {
    axis->output = ceil_div(axis->output, side);
    axis->kernel = window;
    axis->stride = side;
  }
  return geometry;
}

/// How a layer is cut into tasks. Each transforms the inputs and the weights that it needs for itself.
struct Split {
  int threads = 1;
  int64_t blocks = 1;
  int64_t panel_parts = 1;
  /// Those of the thread with most to do, for a core that starts two multiplications and one store in each.
  int64_t cycles = 0;
};

Split choose_split(int64_t tiles, int64_t inputs, int64_t outputs, Isa isa, int thread_limit) {
  const int64_t lanes = steps_for(isa).lanes;
  const int64_t panels = ceil_div(outputs, vectors * lanes);
  const auto split_into = [&](int threads, int64_t blocks, int64_t panel_parts) {
    const int64_t count = ceil_div(tiles, blocks);
    const int64_t weight_vectors = points * ceil_div(inputs, 2);
    const int64_t per_vector =
        weight_vectors * (has_vnni(isa) ? count * 12 + 54 : count * 15 + 32) / 24 + count * 100 + points * 20;
    const int64_t task =
        count * ceil_div(inputs, 2 * lanes) * 130 + ceil_div(panels, panel_parts) * vectors * per_vector;
    return Split{threads, blocks, panel_parts, task * ceil_div(blocks * panel_parts, threads)};
  };
  const int64_t fewest_blocks = ceil_div(tiles, has_vnni(isa) && inputs >= 256 ? max_block : usual_block);
  const int threads = threads_for(split_into(1, fewest_blocks, 1).cycles, cycles_per_thread, thread_limit);
  Split best = split_into(threads, fewest_blocks, 1);
  for (int64_t parts = 1; parts <= std::min<int64_t>(panels, threads); ++parts) {
    const int64_t blocks = std::min(tiles, round_up(fewest_blocks, threads / std::gcd(parts, threads)));
    best = std::min(best, split_into(threads, blocks, parts), [](Split a, Split b) { return a.cycles < b.cycles; });
  }
  return best;
}

class Winograd final : public Int8Layer {
 public:
  Winograd(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap)
      : isa_(isa),
        steps_(steps_for(isa)),
        inputs_(weights.inputs()),
        outputs_(weights.outputs),
        ending_(weights, std::move(epilogue), {starts_of(weights, heap)}, isa, heap) {
    pack(weights, heap);
  }

  std::string kernel_name() const override { return formatted("winograd:{}", isa_); }

  Kernel plan(const Geometry& geometry, int64_t input_stride, int threads) const override {
    const int64_t tiles = tiles_of(geometry).output_pixels();
    return [=, this, windows = Windows(tiles_of(geometry), inputs_, input_stride, false),
            split = choose_split(tiles, inputs_, outputs_, isa_, threads)](const Buffers& buffers) {
      parallel_for(split.blocks * split.panel_parts, split.threads, [&](int64_t task) {
        run_task(buffers, geometry, windows, split_evenly(tiles, split.blocks, task / split.panel_parts),
                 split_evenly(outputs_, split.panel_parts, task % split.panel_parts, steps_.panel_width()));
      });
    };
  }

 private:
  std::span<int32_t> starts_of(const Int8Weights& weights, PageHeap& heap) const {
    const std::span<int32_t> start = heap.take<int32_t>(round_up(outputs_, steps_.panel_width()));
    for (int64_t channel = 0; channel < outputs_; ++channel) start[channel] = weights.start_of(channel);
    return start;
  }

  int64_t bytes_per_output() const { return round_up(inputs_, 2) * 9; }

  void pack(const Int8Weights& weights, PageHeap& heap) {
    const int64_t lanes = steps_.lanes;
    weights_ = heap.take<int8_t>(round_up(outputs_, steps_.panel_width()) * bytes_per_output()).data();
    const int8_t* taps = weights.values.data();
    for (int64_t output = 0; output < outputs_; ++output) {
      const int64_t in_panel = output % steps_.panel_width();
      int8_t* vector = weights_ + (output - in_panel) * bytes_per_output() + in_panel / lanes * 18 * lanes;
      const int64_t first_word = in_panel % lanes * 2;
      for (int64_t input = 0; input < inputs_; ++input, taps += 9)
        for (int64_t x = 0, word = first_word + input % 2; x < 3; ++x) {
          int8_t* column = vector + (input / 2 * vectors * 3 + x) * 6 * lanes;
          column[2 * word] = taps[x];
          column[4 * lanes + word] = taps[3 + x];
          column[2 * word + 1] = taps[6 + x];
        }
    }
  }

  void run_task(const Buffers& buffers, const Geometry& geometry, const Windows& windows, Range block,
                Range outputs) const {
    const int64_t width = steps_.panel_width();
    Tiles tiles{block.size(), inputs_};
    const int64_t input_bytes = tiles.input_words() * 2;
    const int64_t product_bytes = tiles.count * points * width * 4;
    const int64_t sum_bytes = tiles.count * side * side * width * 4;
    std::byte* scratch = thread_scratch(input_bytes + product_bytes + sum_bytes + windows.strip_bytes(block));
    tiles.inputs = reinterpret_cast<int16_t*>(scratch);
    tiles.products = reinterpret_cast<int32_t*>(scratch += input_bytes);
    auto* sums = reinterpret_cast<int32_t*>(scratch += product_bytes);

    const uint8_t* starts[max_block];
    windows.locate(reinterpret_cast<const uint8_t*>(buffers.input.data), ending_.zero_point(buffers), block,
                   reinterpret_cast<uint8_t*>(scratch + sum_bytes), starts);
    steps_.transform_inputs(tiles, starts, windows.offset(1, 0, 0), windows.offset(0, 1, 0));

    const auto& [batch, y, x, z] = geometry;
    const int64_t across = ceil_div(x.output, side);
    const int64_t down = ceil_div(y.output, side);
    for (int64_t first = outputs.begin; first < outputs.end; first += width) {
      const Range channels{first, std::min(first + width, outputs.end)};
      alignas(cache_line) int32_t own_start[max_panel_width];
      const int32_t* start = ending_.start(buffers, {first, first + width}, own_start);
      steps_.multiply[(channels.size() - 1) / steps_.lanes](tiles, weights_ + first * bytes_per_output());
      for (int64_t tile = block.begin, count = 0; tile < block.end; tile += count) {
        count = std::min(across - tile % across, block.end - tile);
        steps_.transform_outputs(tiles.products + (tile - block.begin) * points * width, count, start, sums);
        const int64_t left = tile % across * side;
        const int64_t top = tile / across % down * side;
        int64_t pixel = (tile / across / down * y.output + top) * x.output + left;
        for (int64_t row = 0; row < std::min(side, y.output - top); ++row, pixel += x.output)
          finish(buffers, {sums + row * count * side * width, width},
                 {pixel, pixel + std::min(count * side, x.output - left)}, channels);
      }
    }
  }

  void finish(const Buffers& buffers, Rows<int32_t> sums, Range pixels, Range channels) const {
    if (ending_.requantizer()) steps_.requantize(ending_.sink(buffers, pixels.begin, channels, sums), pixels.size());
    ending_.finish(buffers, pixels, channels, sums);
    ending_.map(buffers, pixels, channels);
  }

  Isa isa_;
  Steps steps_;
  int64_t inputs_;
  int64_t outputs_;
  Int8Ending ending_;
  int8_t* weights_ = nullptr;
};

}  // namespace

bool winograd_pays(const Geometry& geometry, int64_t inputs, int64_t outputs, Isa isa, int threads) {
  const auto suits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (!suits(geometry.y) || !suits(geometry.x) || geometry.z.kernel != 1) return false;
  const int64_t lanes = steps_for(isa).lanes;
  const Split split = choose_split(tiles_of(geometry).output_pixels(), inputs, outputs, isa, threads);
  const int64_t quads = geometry.output_pixels() * 3 * ceil_div(3 * inputs, 4) * ceil_div(outputs, lanes);
  // With VNNI the direct form takes a little over half a cycle for each vector of quads, and without it about seven
  // eighths.
  return split.cycles * split.threads < (has_vnni(isa) ? quads * 9 / 16 : quads * 7 / 8);
}

std::unique_ptr<Int8Layer> pack_winograd(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  if (!weights.weight_zero_points.empty()) return nullptr;
  // The zero point is taken off after the transforms.
  Int8Weights of_bytes = weights;
  of_bytes.zero_point = 0;
  for (int64_t channel = 0; channel < weights.outputs; ++channel)
    if (of_bytes.largest_sum(channel) >= sum_limit) return nullptr;
  return std::make_unique<Winograd>(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
