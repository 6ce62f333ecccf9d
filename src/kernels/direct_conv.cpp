#include "kernels/direct_conv.hpp"

#include <limits>

#include "kernels/int8_ending.hpp"
#include "kernels/layer_split.hpp"
#include "kernels/panels.hpp"
#include "kernels/windows.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 100'000;
/// Sums that wait for their epilogue then stay in the first cache.
constexpr int64_t buffered_pixels = 48;

class DirectConv final : public Int8Layer {
 public:
  DirectConv(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap)
      : isa_(isa),
        gemm_(gemm_kernel(isa)),
        inputs_(weights.inputs()),
        outputs_(weights.outputs),
        taps_(weights.height * weights.width),
        packed_(pack_panels(weights, gemm_, heap)),
        ending_(weights, std::move(epilogue), {packed_.start}, isa, heap) {}

  std::string kernel_name() const override { return formatted("{}:{}", taps_ == 1 ? "gemm" : "direct", isa_); }

  Kernel plan(const Geometry& geometry, int64_t input_stride, int thread_limit) const override {
    const Windows windows(geometry, inputs_, input_stride, packed_.straddles);
    require(windows.offset(geometry.z.kernel * geometry.y.kernel - 1, geometry.x.kernel - 1, inputs_) <=
                std::numeric_limits<int32_t>::max(),
            "its window spans more than 2 GB");
    std::vector<int32_t> offsets;
    offsets.reserve(packed_.sources.size());
    for (const auto& [y, x, channel] : packed_.sources)
      offsets.push_back(static_cast<int32_t>(windows.offset(y, x, channel)));

    const LayerLoad load{.pixels = geometry.output_pixels(),
                         .tile_rows = gemm_.tile_rows,
                         .panels = std::ssize(packed_.panels),
                         .weight_bytes = packed_.weight_bytes,
                         .pixel_bytes = inputs_ + outputs_,
                         .cached_bytes = inputs_ * fresh_pixels(geometry)};
    const int threads = threads_for(load.pixels * load.weight_bytes, macs_per_thread, thread_limit);
    return [this, windows, offsets = std::move(offsets),
            split = LayerSplit(load, threads, tasks_for(threads))](const Buffers& buffers) {
      const int64_t block = split.caches_weights() && !ending_.requantizer() ? buffered_pixels : split.block();
      split.run([&](Range pixels, Range panels) { run_task(buffers, windows, offsets.data(), block, pixels, panels); });
    };
  }

 private:
  void run_task(const Buffers& buffers, const Windows& windows, const int32_t* offsets, int64_t block, Range pixels,
                Range panels) const {
    const int64_t blocks = ceil_div(pixels.size(), block);
    const int64_t width = gemm_.max_vectors * gemm_.lanes;
    const int64_t sum_bytes = ending_.requantizer() ? 0 : std::min(pixels.size(), block + gemm_.tile_rows) * width * 4;
    const int64_t start_bytes = round_up(pixels.size() * static_cast<int64_t>(sizeof(void*)), cache_line);
    std::byte* scratch = thread_scratch(sum_bytes + start_bytes + windows.strip_bytes(pixels));
    const Rows<int32_t> sums{reinterpret_cast<int32_t*>(scratch), width};
    auto* starts = reinterpret_cast<const uint8_t**>(scratch + sum_bytes);
    alignas(cache_line) int32_t own_start[max_panel_width];
    windows.locate(reinterpret_cast<const uint8_t*>(buffers.input.data), ending_.zero_point(buffers), pixels,
                   reinterpret_cast<uint8_t*>(scratch + sum_bytes + start_bytes), starts);

    for (int64_t index = 0; index < blocks; ++index) {
      const Range part = split_evenly(pixels.size(), blocks, index, gemm_.tile_rows);
      const Range rows{pixels.begin + part.begin, pixels.begin + part.end};
      for (const auto& [channels, weights, quads] : std::span(packed_.panels).subspan(panels.begin, panels.size())) {
        const Range lanes{channels.begin, round_up(channels.end, gemm_.lanes)};
        gemm_.multiply[(channels.size() - 1) / gemm_.lanes](
            {starts + part.begin, part.size(), offsets + quads.begin, quads.size(), weights,
             ending_.start(buffers, lanes, own_start), ending_.sink(buffers, rows.begin, channels, sums)});
        ending_.finish(buffers, rows, channels, sums);
      }
      ending_.map(buffers, rows,
                  {packed_.panels[panels.begin].channels.begin, packed_.panels[panels.end - 1].channels.end});
    }
  }

  Isa isa_;
  GemmKernel gemm_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  Panels packed_;
  Int8Ending ending_;
};

}  // namespace

std::unique_ptr<Int8Layer> pack_direct_conv(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  return std::make_unique<DirectConv>(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
