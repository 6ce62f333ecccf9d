#include "kernels/float_conv.hpp"

#include <limits>

#include "kernels/layer_split.hpp"
#include "kernels/windows.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 30'000;
/// Longer sums go in parts, so that they round less and a task has room for many pixels.
constexpr int64_t part_depth = 512;
/// Bounds the sums that wait between two parts.
constexpr int64_t max_task_channels = 512;

struct Panel {
  Range channels;
  /// The first input channel of its group.
  int64_t first_input = 0;
  const float* bias = nullptr;
  Rows<const float> weights{};
};

/// An element of the window, or the first of a vector of them.
struct Source {
  int32_t tap;
  int32_t channel;
};

struct Split : LayerSplit {
  int64_t depth_parts = 1;
};

class FloatConv final : public FloatLayer {
 public:
  FloatConv(const FloatWeights& weights, FloatForm form, Isa isa, PageHeap& heap)
      : isa_(isa),
        gemm_(float_gemm(isa)),
        epilogue_(weights.epilogue, isa),
        shape_(weights.shape),
        narrow_(form == FloatForm::narrow) {
    narrow_ ? pack_narrow(weights, heap) : pack(weights, form == FloatForm::few_pixels, heap);
  }

  std::string kernel_name() const override {
    return formatted("{}:{}", narrow_ ? "narrow" : shape_.taps() == 1 ? "gemm" : "direct", isa_);
  }

  Kernel plan(const Geometry& geometry, int64_t input_stride, int threads) const override {
    // Planes are a volume of one channel, under a window as deep as itself.
    const bool planar = input_stride == planes;
    Geometry walked = geometry;
    if (planar) walked.z = {.input = shape_.inputs(), .kernel = shape_.inputs()};
    const Windows windows(walked, planar ? 4 : shape_.inputs() * 4, planar ? 4 : input_stride * 4,
                          narrow_ && narrow_run(shape_, gemm_.lanes) > shape_.inputs());
    std::vector<int64_t> tap_offsets(shape_.taps());
    for (int64_t tap = 0; tap < shape_.taps(); ++tap)
      tap_offsets[tap] = windows.offset(tap / shape_.width, tap % shape_.width, 0);
    const int64_t channel_step = planar ? windows.offset(shape_.height, 0, 0) : 4;
    require(tap_offsets.back() + shape_.inputs() * channel_step <= std::numeric_limits<int32_t>::max(),
            "its window spans more than 2 GB");
    std::vector<int32_t> offsets(sources_.size());
    std::ranges::transform(sources_, offsets.begin(), [&](Source source) {
      return static_cast<int32_t>(tap_offsets[source.tap] + source.channel * channel_step);
    });

    return
        [this, windows, offsets = std::move(offsets), split = choose_split(geometry, threads)](const Buffers& buffers) {
          split.run([&](Range pixels, Range panels) {
            run_task(buffers, windows, offsets, split, pixels, std::span(panels_).subspan(panels.begin, panels.size()));
          });
        };
  }

 private:
  void pack(const FloatWeights& weights, bool few_pixels, PageHeap& heap) {
    for (int32_t tap = 0; tap < shape_.taps(); ++tap)
      for (int32_t channel = 0; channel < shape_.inputs_per_group; ++channel) sources_.push_back({tap, channel});
    const int64_t group_size = shape_.outputs / shape_.groups;
    const std::vector<Range> cuts = gemm_.panels_of(group_size, few_pixels);
    for (int64_t group = 0; group < shape_.groups; ++group)
      for (const Range cut : cuts) {
        const int64_t first = group * group_size + cut.begin;
        const int64_t width = round_up(cut.size(), gemm_.lanes);
        float* to = add_panel({first, first + cut.size()}, group, width, heap);
        for (int64_t lane = 0; lane < cut.size(); ++lane) to[lane] = weights.bias(first + lane);
        for (const auto [tap, channel] : sources_) {
          to += width;
          for (int64_t lane = 0; lane < cut.size(); ++lane) to[lane] = weights.at(first + lane, channel, tap);
        }
      }
  }

  /// A run's last vector ends with the run, and has zeros where it overlaps the one before.
  void pack_narrow(const FloatWeights& weights, PageHeap& heap) {
    const int64_t lanes = gemm_.lanes;
    const int64_t inputs = shape_.inputs();
    const int64_t run = narrow_run(shape_, lanes);
    std::vector<Range> vectors;  // The elements that each one brings.
    for (int64_t begin = 0; begin < shape_.depth(); begin += run)
      for (int64_t first = begin; first < begin + run; first += lanes) {
        const int64_t start = vectors.emplace_back(first, std::min(first + lanes, begin + run)).end - lanes;
        sources_.push_back({static_cast<int32_t>(start / inputs), static_cast<int32_t>(start % inputs)});
      }
    const int64_t count = ceil_div(shape_.outputs, std::ssize(gemm_.along_depth));
    for (int64_t index = 0; index < count; ++index) {
      const Range channels = split_evenly(shape_.outputs, count, index);
      const int64_t width = channels.size() * lanes;
      float* panel = add_panel(channels, 0, width, heap);
      for (int64_t output = channels.begin; output < channels.end; ++output) {
        float* to = panel + (output - channels.begin) * lanes;
        *to = weights.bias(output);
        for (const auto [begin, end] : vectors) {
          to += width;
          for (int64_t k = begin; k < end; ++k) to[k - end + lanes] = weights.at(output, k % inputs, k / inputs);
        }
      }
    }
  }

  /// Returns its rows of zeros: one for the bias, and one for each source.
  float* add_panel(Range channels, int64_t group, int64_t width, PageHeap& heap) {
    float* rows = heap.take<float>((1 + std::ssize(sources_)) * width).data();
    panels_.push_back({channels, group * shape_.inputs_per_group, rows, {rows + width, width}});
    widest_ = std::max(widest_, width);
    return rows;
  }

  Split choose_split(const Geometry& geometry, int thread_limit) const {
    const int64_t weights = shape_.outputs * shape_.depth();
    // The narrow form's panels share cache lines, and so stay together.
    LayerLoad load{.pixels = geometry.output_pixels(),
                   .tile_rows = FloatGemm::row_grain / 4,
                   .panels = narrow_ ? 1 : std::ssize(panels_),
                   .weight_bytes = weights * 4,
                   .pixel_bytes = (shape_.inputs() + shape_.outputs) * 4,
                   .cached_bytes = shape_.inputs() * fresh_pixels(geometry) * 4};
    const bool in_parts = !narrow_ && shape_.depth() > 2 * part_depth;
    if (in_parts) {
      load.cached_bytes = std::min(load.cached_bytes, part_depth * 4);
      load.fewest_panel_parts = ceil_div(shape_.outputs, max_task_channels);
    }
    // Moving a byte costs about as much as a multiply-add, and fetching a weight twice that.
    const int64_t work = load.pixels * (weights + load.pixel_bytes) + 2 * weights;
    const int threads = threads_for(work, macs_per_thread, thread_limit);
    // Small layers take fewer tasks, each of which has to find its windows.
    return {{load, threads, work > 32 * macs_per_thread ? tasks_for(threads) : threads},
            in_parts ? ceil_div(shape_.depth(), part_depth) : 1};
  }

  bool buffers_sums() const { return narrow_ ? !epilogue_.only_stores() : epilogue_.needs_buffer(); }

  void run_task(const Buffers& buffers, const Windows& windows, std::span<const int32_t> offsets, const Split& split,
                Range pixels, std::span<const Panel> panels) const {
    const int64_t block = std::min(pixels.size(), split.block());
    const int64_t pixel_sums = narrow_ ? shape_.outputs : widest_ * (split.depth_parts > 1 ? std::ssize(panels) : 1);
    const int64_t sum_bytes = round_up(block * pixel_sums * 4, cache_line);
    const int64_t start_bytes = round_up(pixels.size() * static_cast<int64_t>(sizeof(void*)), cache_line);
    std::byte* scratch = thread_scratch(sum_bytes + start_bytes + windows.strip_bytes(pixels));
    auto* sums = reinterpret_cast<float*>(scratch);
    auto* starts = reinterpret_cast<const uint8_t**>(scratch + sum_bytes);
    windows.locate(reinterpret_cast<const uint8_t*>(buffers.input.data), 0, pixels,
                   reinterpret_cast<uint8_t*>(scratch + sum_bytes + start_bytes), starts);

    for (int64_t first = pixels.begin; first < pixels.end; first += block) {
      const Range rows{first, std::min(first + block, pixels.end)};
      const FloatProduct product{.rows = starts + (first - pixels.begin), .row_count = rows.size(), .offsets = offsets};
      if (narrow_)
        multiply_narrow(buffers, product, rows, sums);
      else
        multiply(buffers, product, rows, panels, split, sums);
    }
  }

  void multiply(const Buffers& buffers, FloatProduct product, Range rows, std::span<const Panel> panels,
                const Split& split, float* scratch) const {
    const std::span<const int32_t> offsets = product.offsets;
    const int64_t depth = std::ssize(offsets);
    const int64_t step = split.depth_parts == 1 ? depth : ceil_div(depth, split.depth_parts);
    const bool looks_ahead = product.row_count > 2 && !split.caches_weights() && panels_.size() > 1;
    const auto weights_of = [](const Panel& panel, int64_t k) { return panel.weights.data + k * panel.weights.stride; };
    for (int64_t k = 0; k < depth; k += step) {
      const bool is_last = k + step >= depth;
      product.offsets = offsets.subspan(k, std::min(step, depth - k));
      Rows<float> sums{scratch};
      for (const Panel& panel : panels) {
        // A lone panel's last sums are dense, for an epilogue that takes them as one row.
        sums.stride = split.depth_parts == 1 && panels_.size() == 1 ? shape_.outputs : panel.weights.stride;
        product.shift = panel.first_input * 4;
        product.weights = {weights_of(panel, k), panel.weights.stride};
        product.start = k == 0 ? panel.bias : zero_sums.data();
        product.earlier = {k == 0 ? nullptr : sums.data, sums.stride};
        product.sink =
            is_last ? epilogue_.sink(buffers, rows.begin, panel.channels, sums) : FloatSink{sums, sums.stride};
        // Behind the last panel lie the next task's, or the next layer's.
        if (looks_ahead)
          product.ahead = &panel != &panels.back() ? weights_of((&panel)[1], k)
                                                   : weights_of(is_last ? panel : panels[0], std::min(k + step, depth));
        gemm_.multiply(product);
        if (is_last && epilogue_.needs_buffer()) epilogue_.finish(buffers, rows, panel.channels, sums);
        if (split.depth_parts > 1) sums.data += rows.size() * sums.stride;
      }
    }
  }

  void multiply_narrow(const Buffers& buffers, FloatProduct product, Range rows, float* scratch) const {
    const Range channels{0, shape_.outputs};
    Rows<float> sums{scratch, shape_.outputs};
    if (!buffers_sums()) sums = epilogue_.sink(buffers, rows.begin, channels, {}).output;
    for (const Panel& panel : panels_) {
      product.weights = panel.weights;
      product.start = panel.bias;
      product.sink.output = {sums.data + panel.channels.begin, sums.stride};
      gemm_.along_depth[panel.channels.size() - 1](product);
    }
    if (buffers_sums()) epilogue_.finish(buffers, rows, channels, sums);
  }

  Isa isa_;
  FloatGemm gemm_;
  FloatEpilogue epilogue_;
  FilterShape shape_;
  bool narrow_;
  std::vector<Source> sources_;
  std::vector<Panel> panels_;
  int64_t widest_ = 0;
};

}  // namespace

std::unique_ptr<FloatLayer> pack_float_conv(const FloatWeights& weights, FloatForm form, Isa isa, PageHeap& heap) {
  return std::make_unique<FloatConv>(weights, form, isa, heap);
}

}  // namespace qfuse::kernels
