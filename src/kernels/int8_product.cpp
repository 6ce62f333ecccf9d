#include "kernels/int8_product.hpp"

#include <limits>

#include "base/thread_pool.hpp"
#include "kernels/gemm.hpp"
#include "kernels/stacks.hpp"
#include "kernels/words.hpp"

// Matching quads costs far more than one product saves, so both operands are widened to words instead, as they are
// packed. That also takes out both zero points.
namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 100'000;
/// What the packed columns of a task may take of a core's second cache.
constexpr int64_t cache_budget = 192 << 10;
/// The sums of this many rows and columns stay in the first cache until their epilogue.
constexpr int64_t block_rows = 24;
constexpr int64_t max_task_columns = 256;
constexpr int64_t column_grain = max_panel_width;
/// Two products of up to 255 * 255 for each pair must fit in 32 bits. Longer sums are added up from parts, in float.
constexpr int64_t max_pairs = 1 << 14;

Lines lines_of(const Layout& matrices, int64_t axis, int64_t depth_axis) {
  const auto stride = [&](int64_t index) { return matrices.shape[index] > 1 ? matrices.strides[index] : 1; };
  return {.count = matrices.shape[axis],
          .stride = stride(axis),
          .depth = matrices.shape[depth_axis],
          .depth_stride = stride(depth_axis)};
}

Lines rows_of(const Layout& matrices) { return lines_of(matrices, matrices.rank() - 2, matrices.rank() - 1); }
Lines columns_of(const Layout& matrices) { return lines_of(matrices, matrices.rank() - 1, matrices.rank() - 2); }

Lines part_of(Lines lines, const Factor& matrix, Range part) {
  lines.data = matrix.data + part.begin * lines.stride;
  lines.count = part.size();
  lines.zero_point = matrix.meaning.zero_point;
  return lines;
}

class Int8Product {
 public:
  Int8Product(const Layout& a, const Layout& b, Epilogue epilogue, Isa isa, int thread_limit)
      : gemm_(word_gemm_kernel(isa)),
        packer_(word_packer(isa)),
        finish_(finish_block_for(isa)),
        epilogue_(std::move(epilogue)),
        matrices_(loop_over_products(a, b)),
        rows_(rows_of(a)),
        columns_(columns_of(b)),
        pairs_(ceil_div(rows_.depth, 2)),
        line_pairs_(round_up(std::max<int64_t>(pairs_, 1), WordPacker::pairs_at_once)),
        threads_(threads_for(a.size() * columns_.count, macs_per_thread, thread_limit)) {
    const int64_t tasks_per_matrix = ceil_div(tasks_for(threads_), matrices_.size());
    const int64_t most_columns = std::clamp(cache_budget / (line_pairs_ * 4), column_grain, max_task_columns);
    const int64_t grains = ceil_div(columns_.count, column_grain);
    // Sharing out the rows comes last, because each part packs the same columns.
    column_parts_ = std::min(grains, std::max(ceil_div(grains, most_columns / column_grain), tasks_per_matrix));
    row_parts_ = std::min(ceil_div(tasks_per_matrix, column_parts_), ceil_div(rows_.count, 2 * block_rows));
    const int64_t pair_bytes = rows_.depth_stride == 1 ? 4 : 4 * block_width;
    require(pairs_ * pair_bytes <= std::numeric_limits<int32_t>::max(), "its sums of {} products are too long",
            rows_.depth);
    for (int64_t pair = 0; pair < pairs_; ++pair) offsets_.push_back(static_cast<int32_t>(pair * pair_bytes));
  }

  void operator()(const Factor& a, const Factor& b, std::byte* output) const {
    const int64_t parts = row_parts_ * column_parts_;
    const int64_t output_bytes = rows_.count * columns_.count * size_of(epilogue_.dtype);
    parallel_ranges(matrices_.size() * parts, threads_, [&](Range range) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const auto [matrix, left, right] = matrices_.offsets_at(index / parts);
        multiply({a.data + left, a.meaning}, {b.data + right, b.meaning},
                 split_evenly(rows_.count, row_parts_, index % parts / column_parts_, gemm_.tile_rows),
                 split_evenly(columns_.count, column_parts_, index % column_parts_, column_grain),
                 output + matrix * output_bytes);
      }
    });
  }

 private:
  /// A block's rows in whole vectors, on any instruction set.
  static constexpr int64_t block_width = round_up(block_rows, 16);

  int64_t panel_width() const { return gemm_.max_vectors * gemm_.lanes; }

  void multiply(const Factor& a, const Factor& b, Range rows, Range columns, std::byte* output) const {
    const int64_t width = round_up(columns.size(), panel_width());
    auto* panels =
        reinterpret_cast<int32_t*>(thread_scratch(((width + block_width) * line_pairs_ + 2 * block_rows * width) * 4));
    int32_t* left = panels + width * line_pairs_;
    int32_t* sums = left + block_width * line_pairs_;
    auto* totals = reinterpret_cast<float*>(sums + block_rows * width);

    for (int64_t first = columns.begin; first < columns.end; first += panel_width()) {
      const Lines panel = part_of(columns_, b, {first, std::min(first + panel_width(), columns.end)});
      packer_.by_pair(panel, round_up(panel.count, gemm_.lanes), panels + (first - columns.begin) * line_pairs_);
    }
    const bool by_line = rows_.depth_stride == 1;
    const uint8_t* starts[block_rows];
    for (int64_t row = 0; row < block_rows; ++row)
      starts[row] = reinterpret_cast<const uint8_t*>(left + row * (by_line ? line_pairs_ : 1));

    for (int64_t first = rows.begin; first < rows.end; first += block_rows) {
      Block block{sums,
                  DType::i32,
                  width,
                  {a.meaning.scale * b.meaning.scale},
                  {first, std::min(first + block_rows, rows.end)},
                  columns};
      const Lines lines = part_of(rows_, a, block.rows);
      if (by_line)
        packer_.by_line(lines, line_pairs_, left);
      else
        packer_.by_pair(lines, block_width, left);
      const PanelProduct product{.rows = starts, .row_count = lines.count, .sink = {.sums = {sums, width}}};
      if (pairs_ > 0 && pairs_ <= max_pairs) {
        multiply_panels(product, panels, columns.size(), {0, pairs_});
      } else {
        add_up_parts(product, panels, columns.size(), totals);
        block.data = totals;
        block.dtype = DType::f32;
      }
      finish_(epilogue_, block, {.output = {output, columns_.count}});
    }
  }

  void multiply_panels(PanelProduct product, const int32_t* panels, int64_t columns, Range pairs) const {
    product.offsets = &offsets_[pairs.begin];
    product.quad_count = pairs.size();
    for (int64_t first = 0; first < columns; first += panel_width(), product.sink.sums.data += panel_width()) {
      const int64_t vectors = ceil_div(std::min(panel_width(), columns - first), gemm_.lanes);
      product.weights =
          reinterpret_cast<const int8_t*>(panels + first * line_pairs_ + pairs.begin * vectors * gemm_.lanes);
      gemm_.multiply[vectors - 1](product);
    }
  }

  void add_up_parts(const PanelProduct& product, const int32_t* panels, int64_t columns, float* totals) const {
    const auto [sums, width] = product.sink.sums;
    std::fill_n(totals, product.row_count * width, 0.0F);
    for (int64_t pair = 0; pair < pairs_; pair += max_pairs) {
      multiply_panels(product, panels, columns, {pair, std::min(pair + max_pairs, pairs_)});
      for (int64_t index = 0; index < product.row_count * width; ++index)
        totals[index] += static_cast<float>(sums[index]);
    }
  }

  GemmKernel gemm_;
  WordPacker packer_;
  FinishBlock finish_;
  Epilogue epilogue_;
  StridedLoop<3> matrices_;
  Lines rows_;
  Lines columns_;
  int64_t pairs_;
  int64_t line_pairs_;
  int threads_;
  int64_t column_parts_ = 1;
  int64_t row_parts_ = 1;
  std::vector<int32_t> offsets_;
};

}  // namespace

bool suits_product(const Layout& matrices) {
  const Lines rows = rows_of(matrices);
  return rows.stride == 1 || rows.depth_stride == 1;
}

ProductKernel plan_int8_product(const Layout& a, const Layout& b, Epilogue epilogue, Isa isa, int threads) {
  return Int8Product(a, b, std::move(epilogue), isa, threads);
}

}  // namespace qfuse::kernels
