#include "kernels/depthwise.hpp"

#include <cstring>

#include "base/thread_pool.hpp"
#include "kernels/depthwise_row.hpp"
#include "kernels/int8_ending.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 20'000;
/// Longer rows are cut into parts, whose inputs stay in the first cache while all blocks of channels pass over them.
constexpr int64_t part_bytes = 8 << 10;
constexpr int64_t min_part_pixels = 28;

/// Points `rows` at a channel of the input rows under one row of the output. Returns whether any of them is `padding`.
bool find_rows(const Geometry& geometry, Rows<const std::byte> input, int64_t row, int64_t channel,
               const uint8_t* padding, const uint8_t** rows) {
  const auto& [batch, y, x, z] = geometry;
  const uint8_t* images = reinterpret_cast<const uint8_t*>(input.data) + channel;
  const int64_t plane = row / y.output;
  bool pads = false;
  for (int64_t z_tap = 0; z_tap < z.kernel; ++z_tap) {
    const int64_t depth = z.source(plane % z.output, z_tap);
    const int64_t top = (plane / z.output * z.input + depth) * y.input;
    for (int64_t y_tap = 0; y_tap < y.kernel; ++y_tap) {
      const int64_t source = y.source(row % y.output, y_tap);
      const bool real = Range{0, z.input}.contains(depth) && Range{0, y.input}.contains(source);
      *rows++ = real ? images + (top + source) * x.input * input.stride : padding;
      pads |= !real;
    }
  }
  return pads;
}

class Depthwise final : public Int8Layer {
 public:
  Depthwise(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap)
      : isa_(isa),
        kernel_(depthwise_kernel(isa, !weights.weight_zero_points.empty())),
        channels_(weights.outputs),
        lanes_(round_up(channels_, kernel_.block())),
        start_(heap.take<int32_t>(lanes_)),
        ending_(weights, std::move(epilogue), fill_lanes(weights), isa, heap) {
    pack(weights, heap);
  }

  std::string kernel_name() const override { return formatted("depthwise:{}", isa_); }

  Kernel plan(const Geometry& geometry, int64_t /*input_stride*/, int thread_limit) const override {
    const int64_t macs = geometry.output_pixels() * channels_ * geometry.taps();
    const int threads = threads_for(macs, macs_per_thread, thread_limit);
    const int64_t parts =
        ceil_div(geometry.x.output, std::max(min_part_pixels, part_bytes / (channels_ * geometry.x.stride)));
    const int64_t pieces = geometry.output_rows() * parts;
    // A small image is shared out by channels, as the layer that made it was.
    const bool by_channels = pieces < tasks_for(threads) && channels_ >= threads * cache_line;
    return [=, this](const Buffers& buffers) {
      if (by_channels)
        parallel_ranges(
            channels_, threads, [&](Range channels) { convolve(geometry, buffers, parts, {0, pieces}, channels); },
            cache_line);
      else
        parallel_ranges(pieces, threads,
                        [&](Range range) { convolve(geometry, buffers, parts, range, {0, channels_}); });
    };
  }

 private:
  Int8Ending::Lanes fill_lanes(const Int8Weights& weights) const {
    Int8Ending::Lanes lanes{.start = start_, .can_add = false};
    for (int64_t lane = 0; lane < lanes_; ++lane)
      if (const int64_t channel = lanes.channels.emplace_back(kernel_.channel_of(lane, channels_)); channel < channels_)
        start_[lane] = weights.start_of(channel);
    return lanes;
  }

  void pack(const Int8Weights& weights, PageHeap& heap) {
    const std::optional<Requantizer>& requantizer = ending_.requantizer();
    const int64_t block = kernel_.block();
    const int64_t groups = ceil_div(weights.height, kernel_.taps);
    const int64_t bits = 32 / kernel_.taps;
    const bool multiplies = kernel_.taps == 2 && requantizer && requantizer->finish == Finish::fixed_point;
    weights_ = heap.take<int32_t>(lanes_ * weights.width * groups);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const int64_t channel = kernel_.channel_of(lane, channels_);
      if (channel >= channels_) continue;
      const int64_t factor = multiplies ? requantizer->multiplier[lane] : 1;
      start_[lane] = static_cast<int32_t>(start_[lane] * factor);
      for (int64_t y = 0; y < weights.height; ++y)
        for (int64_t x = 0; x < weights.width; ++x) {
          const int64_t weight =
              weights.values[(channel * weights.height + y) * weights.width + x] - weights.zero_of(channel);
          const int64_t field = (weight * factor) & ((1 << bits) - 1);
          const bool is_lone_row = kernel_.taps == 2 && y % 2 == 0 && y + 1 == weights.height;
          const int64_t ahead = is_lone_row ? (weights.width - 1 - x) % 2 : 0;
          weights_[((lane / block * weights.width + x + ahead) * groups + y / kernel_.taps) * block + lane % block] |=
              static_cast<int32_t>(field << ((y % kernel_.taps + ahead) * bits));
        }
    }
  }

  /// Each row is cut into `parts`, and `range` counts those through the whole batch.
  void convolve(const Geometry& geometry, const Buffers& buffers, int64_t parts, Range range, Range channels) const {
    const auto& [batch, y, x, z] = geometry;
    const int64_t row_bytes = x.input * buffers.input.stride;
    const int64_t sum_bytes = ending_.requantizer() ? 0 : ceil_div(x.output, parts) * lanes_ * 4;
    const int64_t start_bytes = ending_.has_zero_point() ? 0 : lanes_ * 4;
    const int64_t height = z.kernel * y.kernel;
    const int64_t pointer_bytes = height * static_cast<int64_t>(sizeof(void*));
    std::byte* scratch = thread_scratch(sum_bytes + start_bytes + pointer_bytes + row_bytes + cache_line);
    auto* inputs = reinterpret_cast<const uint8_t**>(scratch + sum_bytes + start_bytes);
    auto* padding = reinterpret_cast<uint8_t*>(inputs + height);
    const Rows<int32_t> sums{reinterpret_cast<int32_t*>(scratch), lanes_};
    const int32_t zero_point = ending_.zero_point(buffers);
    const int32_t* start =
        ending_.start(buffers, {channels.begin, lanes_}, reinterpret_cast<int32_t*>(scratch + sum_bytes));
    int64_t padding_bytes = cache_line;
    std::memset(padding, zero_point, padding_bytes);

    DepthwiseRow part{inputs, height,  buffers.input.stride,
                      x,      padding, &weights_[channels.begin * (std::ssize(weights_) / lanes_)],
                      start};
    for (int64_t index = range.begin; index < range.end; ++index) {
      const int64_t row = index / parts;
      if (find_rows(geometry, buffers.input, row, channels.begin, padding, inputs) && padding_bytes < row_bytes)
        std::memset(padding, zero_point, padding_bytes = row_bytes);
      const Range columns = split_evenly(x.output, parts, index % parts);
      const Range pixels{row * x.output + columns.begin, row * x.output + columns.end};
      part.x.output = columns.size();
      part.x.pad_begin = x.pad_begin - columns.begin * x.stride;
      part.sink = ending_.sink(buffers, pixels.begin, channels, sums);
      kernel_.convolve(part);
      ending_.finish(buffers, pixels, channels, sums);
      ending_.map(buffers, pixels, channels);
    }
  }

  Isa isa_;
  DepthwiseKernel kernel_;
  int64_t channels_;
  int64_t lanes_;
  std::span<int32_t> start_;
  Int8Ending ending_;
  std::span<int32_t> weights_;
};

}  // namespace

std::unique_ptr<Int8Layer> pack_depthwise(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  return std::make_unique<Depthwise>(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
