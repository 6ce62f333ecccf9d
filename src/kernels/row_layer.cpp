#include "kernels/row_layer.hpp"

#include "base/thread_pool.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/layer_split.hpp"

#include "kernels/panels.hpp"
#include "kernels/row_ending.hpp"
#include "kernels/scaled_rows.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 100'000;
/// Threads that have this many rows each keep their own from step to step, although each then reads all the weights.
constexpr int64_t own_rows = 32;

class RowLayer final : public Int8Layer {
 public:
  RowLayer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap)
      : isa_(isa),
        gemm_(gemm_kernel(isa)),
        outputs_(weights.outputs),
        ending_(std::move(epilogue), isa),

        wrapping_(WrappingGemm::pack(weights, isa, heap)),
        width_(wrapping_ ? wrapping_->panel_width() : gemm_.max_vectors * gemm_.lanes) {
    if (wrapping_) return;
    packed_ = pack_panels(weights, gemm_, heap);
    std::ranges::transform(packed_.sources, std::back_inserter(offsets_), &Panels::Source::channel);
    packed_.sources = {};
  }

  std::string kernel_name() const override { return formatted("{}:{}", wrapping_ ? "wrapping" : "gemm", isa_); }

  Kernel plan(const Geometry& geometry, int64_t input_stride, int thread_limit) const override {
    const int64_t rows = geometry.output_pixels();
    const int threads = threads_for(rows * input_stride * outputs_, macs_per_thread, thread_limit);
    const int64_t fitting = std::clamp<int64_t>(LayerSplit::cache_budget / input_stride, 24, max_task_rows);
    const int64_t sharing = std::clamp<int64_t>(rows / own_rows, 1, threads);
    const int64_t row_parts = round_up(ceil_div(rows, fitting), sharing);
    const int64_t panels = ceil_div(outputs_, width_);
    const int64_t panel_parts = std::min(panels, ceil_div(tasks_for(threads), row_parts));
    return [=, this](const Buffers& buffers) {
      parallel_for(row_parts * panel_parts, threads, [&](int64_t index) {
        const Range own = split_evenly(rows, row_parts, index / panel_parts);
        const Range some = split_evenly(panels, panel_parts, index % panel_parts);
        wrapping_ ? multiply_wrapping(buffers, own, some) : multiply(buffers, own, some);
      });
    };
  }

 private:
  static constexpr int64_t max_task_rows = 256;

  Range channels_of(int64_t panel) const { return {panel * width_, std::min((panel + 1) * width_, outputs_)}; }
  static const uint8_t* row_at(const Buffers& buffers, int64_t row) {
    return reinterpret_cast<const uint8_t*>(buffers.input.data) + row * buffers.input.stride;
  }
  static const RowNote& note_of(const Buffers& buffers, int64_t row) {
    return RowNote::behind(row_at(buffers, row), buffers.input.stride);
  }

  void multiply_wrapping(const Buffers& buffers, Range rows, Range panels) const {
    struct Part {
      Range rows;
      RunNorms norms;
    };
    constexpr int64_t height = WrappingGemm::tile_rows;
    const int64_t tiles = ceil_div(rows.size(), height);
    Part parts[ceil_div(max_task_rows, height)];
    float scales[max_task_rows];
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const Range part = split_evenly(rows.size(), tiles, tile);
      parts[tile] = {{rows.begin + part.begin, rows.begin + part.end}, {}};
      for (int64_t row = part.begin; row < part.end; ++row) {
        const RowNote& note = note_of(buffers, rows.begin + row);
        scales[row] = note.scale;
        parts[tile].norms.cover(note.norms);
      }
    }
    alignas(cache_line) int32_t sums[height * max_panel_width];
    for (int64_t panel = panels.begin; panel < panels.end; ++panel)
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const auto& [own, norms] = parts[tile];
        ending_.prefetch(buffers, own, channels_of(panel));
        wrapping_->multiply(panel,
                            {{row_at(buffers, own.begin), buffers.input.stride}, own.size(), norms, sums, tile, tiles});
        ending_.finish(buffers, own, channels_of(panel), {sums, width_}, scales + (own.begin - rows.begin));
      }
  }

  void multiply(const Buffers& buffers, Range rows, Range panels) const {
    const uint8_t* starts[max_task_rows];
    float scales[max_task_rows];
    for (int64_t row = 0; row < rows.size(); ++row) {
      starts[row] = row_at(buffers, rows.begin + row);
      scales[row] = note_of(buffers, rows.begin + row).scale;
    }
    const Rows<int32_t> sums{reinterpret_cast<int32_t*>(thread_scratch(rows.size() * width_ * 4)), width_};
    for (const auto& [channels, weights, quads] : std::span(packed_.panels).subspan(panels.begin, panels.size())) {
      gemm_.multiply[(channels.size() - 1) / gemm_.lanes]({starts,
                                                           rows.size(),
                                                           &offsets_[quads.begin],
                                                           quads.size(),
                                                           weights,
                                                           &packed_.start[channels.begin],
                                                           {.sums = sums}});
      ending_.finish(buffers, rows, channels, sums, scales);
    }
  }

  Isa isa_;
  GemmKernel gemm_;
  int64_t outputs_;
  RowEnding ending_;

  /// Either this, or else `packed_` and `offsets_`.
  std::optional<WrappingGemm> wrapping_;
  int64_t width_;
  Panels packed_;
  std::vector<int32_t> offsets_;
};

}  // namespace

std::unique_ptr<Int8Layer> pack_row_layer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap) {
  return std::make_unique<RowLayer>(weights, std::move(epilogue), isa, heap);
}

}  // namespace qfuse::kernels
