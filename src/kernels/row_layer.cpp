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
constexpr int64_t macs_per_task = 2'000'000;
/// Threads that have this many rows each keep their own from step to step, although each then reads all the weights.
constexpr int64_t own_rows = 16;

class RowLayer final : public Int8Layer {
 public:
  RowLayer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap)
      : isa_(isa),
        gemm_(gemm_kernel(isa)),
        parts_{weights.depth()},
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
    const int64_t macs = rows * parts_.length * outputs_;
    const int threads = threads_for(macs, macs_per_thread, thread_limit);
    const int64_t fitting = std::clamp<int64_t>(LayerSplit::cache_budget / input_stride, 24, max_task_rows);
    const int64_t sharing = std::clamp<int64_t>(rows / own_rows, 1, threads);
    const int64_t row_parts = round_up(ceil_div(rows, fitting), sharing);
    const int64_t panels = ceil_div(outputs_, width_);
    const int64_t panel_parts = std::min(panels, ceil_div(tasks_for(threads, macs / macs_per_task), row_parts));
    return [=, this](const Buffers& buffers) {
      parallel_for(row_parts * panel_parts, threads, [&](int64_t index) {
        run_task(buffers, split_evenly(rows, row_parts, index / panel_parts),
                 split_evenly(panels, panel_parts, index % panel_parts));
      });
    };
  }

 private:
  static constexpr int64_t max_task_rows = 256;

  void run_task(const Buffers& buffers, Range rows, Range panels) const {
    const int64_t stride = buffers.input.stride;
    const auto* first = reinterpret_cast<const uint8_t*>(buffers.input.data) + rows.begin * stride;
    const uint8_t* starts[max_task_rows];
    float scales[max_task_rows];
    for (int64_t row = 0; row < rows.size(); ++row) {
      starts[row] = first + row * stride;
      scales[row] = *reinterpret_cast<const float*>(starts[row] + parts_.scale);
    }
    const int64_t sum_count = rows.size() * width_;
    auto* sums = reinterpret_cast<int32_t*>(
        thread_scratch((sum_count + (wrapping_ ? wrapping_->norm_count(rows.size()) : 0)) * 4));
    auto* norms = reinterpret_cast<RunNorms*>(sums + sum_count);
    if (wrapping_) wrapping_->cover_norms({first + parts_.norms, stride}, rows.size(), norms);

    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range channels{panel * width_, std::min((panel + 1) * width_, outputs_)};
      const auto finish = [&](Range some) {
        ending_.finish(buffers, {rows.begin + some.begin, rows.begin + some.end}, channels, {sums, width_},
                       scales + some.begin);
      };
      if (wrapping_) {
        wrapping_->multiply(panel, {{first, stride}, rows.size(), norms, sums});
        finish({0, rows.size()});
        continue;
      }
      const Range quads = packed_.panels[panel].quads;
      gemm_.multiply[(channels.size() - 1) / gemm_.lanes]({starts,
                                                           rows.size(),
                                                           &offsets_[quads.begin],
                                                           quads.size(),
                                                           packed_.panels[panel].weights,
                                                           &packed_.start[channels.begin],
                                                           {.sums = {sums, width_}},
                                                           Callback<Range>(finish)});
    }
  }

  Isa isa_;
  GemmKernel gemm_;
  ScaledRow parts_;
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
