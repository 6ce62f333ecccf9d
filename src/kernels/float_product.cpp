#include "kernels/float_product.hpp"

#include <limits>
#include <map>

#include "base/thread_pool.hpp"
#include "kernels/float_gemm.hpp"
#include "kernels/stacks.hpp"

namespace qfuse::kernels {
namespace {

constexpr int64_t macs_per_thread = 30'000;
/// The floats of a core's second cache that a task's packed columns may take.
constexpr int64_t cache_budget = 96 << 10;
constexpr int64_t block_rows = FloatGemm::row_grain;

/// The first operand is read where it lies. A task packs its columns of the second into panels.
class Product {
 public:
  Product(const Layout& a, const Layout& b, const FloatGemm& gemm, int thread_limit)
      : gemm_(gemm),
        matrices_(loop_over_products(a, b)),
        rows_(a.shape.rbegin()[1]),
        depth_(a.shape.back()),
        columns_(b.shape.back()),
        row_stride_(a.strides.rbegin()[1]),
        depth_stride_(b.strides.rbegin()[1]),
        column_stride_(b.strides.back()),
        panels_(gemm_.panels_of(columns_, rows_ <= 2)),
        threads_(threads_for(matrices_.size() * (rows_ + 4) * depth_ * columns_, macs_per_thread, thread_limit)) {
    require(std::abs(depth_ * a.strides.back()) <= std::numeric_limits<int32_t>::max() / 4,
            "a row of its first operand spans more than 2 GB");
    for (int64_t k = 0; k < depth_; ++k) offsets_.push_back(static_cast<int32_t>(k * a.strides.back() * 4));
    for (const Range panel : panels_)
      if (!packers_.contains(panel.size()))
        packers_.emplace(panel.size(), StridedCopy({{depth_, panel.size()}, {depth_stride_, column_stride_}},
                                                   {{depth_, panel.size()}, {width_of(panel), 1}}, 4));
    // Each part of the rows packs the same columns, but its results lie where the next step's thread looks for them.
    // So rows are shared out if there is little to pack.
    const int64_t parts = matrices_.size() % threads_ == 0 ? 1 : ceil_div(threads_, matrices_.size() % threads_);
    const int64_t fewest = ceil_div(depth_ * columns_, cache_budget);
    row_parts_ =
        std::clamp<int64_t>(rows_ / (2 * block_rows), 1, ceil_div(parts, std::min(fewest, std::ssize(panels_))));
    column_parts_ = std::min(std::ssize(panels_), round_up(fewest, ceil_div(parts, row_parts_)));
  }

  void operator()(const Buffers& buffers) const {
    const int64_t parts = row_parts_ * column_parts_;
    parallel_ranges(matrices_.size() * parts, threads_, [&](Range range) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const auto [matrix, left, right] = matrices_.offsets_at(index / parts);
        const Range panels = split_evenly(std::ssize(panels_), column_parts_, index % column_parts_);
        multiply(reinterpret_cast<const float*>(buffers.input.data) + left,
                 reinterpret_cast<const float*>(buffers.addend.data) + right,
                 split_evenly(rows_, row_parts_, index % parts / column_parts_),
                 std::span(panels_).subspan(panels.begin, panels.size()),
                 reinterpret_cast<float*>(buffers.output.data) + matrix * rows_ * columns_);
      }
    });
  }

 private:
  int64_t width_of(Range panel) const { return round_up(panel.size(), gemm_.lanes); }

  /// A few rows don't pay for packing what is whole vectors already.
  bool packs(Range panel) const { return rows_ > 8 || column_stride_ != 1 || width_of(panel) != panel.size(); }

  void multiply(const float* a, const float* b, Range rows, std::span<const Range> panels, float* output) const {
    const Range columns{panels.front().begin, panels.back().end};
    auto* scratch = reinterpret_cast<float*>(thread_scratch(width_of(columns) * depth_ * 4));
    const auto packed = [&](Range panel) { return scratch + (panel.begin - columns.begin) * depth_; };
    for (const Range panel : panels) {
      if (!packs(panel)) continue;
      // Stale bytes in the spare lanes could be denormal, and slow.
      if (width_of(panel) != panel.size()) std::fill_n(packed(panel), width_of(panel) * depth_, 0.0F);
      packers_.at(panel.size())(reinterpret_cast<const std::byte*>(b + panel.begin * column_stride_),
                                reinterpret_cast<std::byte*>(packed(panel)));
    }

    const uint8_t* starts[block_rows];
    for (int64_t first = rows.begin; first < rows.end; first += block_rows) {
      FloatProduct product{.rows = starts, .row_count = std::min(block_rows, rows.end - first), .offsets = offsets_};
      for (int64_t row = 0; row < product.row_count; ++row)
        starts[row] = reinterpret_cast<const uint8_t*>(a + (first + row) * row_stride_);
      for (const Range panel : panels) {
        product.weights =
            packs(panel) ? Rows<const float>{packed(panel), width_of(panel)} : Rows{b + panel.begin, depth_stride_};
        product.sink = {{output + first * columns_ + panel.begin, columns_}, panel.size()};
        gemm_.multiply(product);
      }
    }
  }

  FloatGemm gemm_;
  StridedLoop<3> matrices_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t row_stride_;
  int64_t depth_stride_;
  int64_t column_stride_;
  std::vector<Range> panels_;
  int threads_;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  std::vector<int32_t> offsets_;
  /// By a panel's columns.
  std::map<int64_t, StridedCopy> packers_;
};

Layout transposed(Layout matrices) {
  std::swap(matrices.shape.rbegin()[0], matrices.shape.rbegin()[1]);
  std::swap(matrices.strides.rbegin()[0], matrices.strides.rbegin()[1]);
  return matrices;
}

bool suits_one_column(const Layout& a, const Layout& b, int64_t lanes) {
  return b.shape.back() == 1 && a.strides.back() == 1 && a.shape.back() >= 2 * lanes;
}

/// With one column, vectors run along the rows. The last one ends with its row, and meets zeros where it overlaps.
Kernel times_one_column(const Layout& a, const Layout& b, const FloatGemm& gemm, int thread_limit) {
  const int64_t rows = a.shape.rbegin()[1];
  const int64_t depth = a.shape.back();
  const int64_t overlap = round_up(depth, gemm.lanes) - depth;
  std::vector<int32_t> offsets;
  for (int64_t k = 0; k < depth; k += gemm.lanes)
    offsets.push_back(static_cast<int32_t>(std::min(k, depth - gemm.lanes) * 4));
  const StridedLoop<3> matrices = loop_over_products(a, b);
  const int threads = threads_for(a.size(), macs_per_thread / 2, thread_limit);

  return [=, row_stride = a.strides.rbegin()[1], step = b.strides.rbegin()[1]](const Buffers& buffers) {
    parallel_ranges(matrices.size() * rows, threads, [&](Range range) {
      auto* column = reinterpret_cast<float*>(thread_scratch((depth + overlap) * 4));
      const int64_t whole = depth - depth % gemm.lanes;
      std::fill_n(column + whole, overlap, 0.0F);
      for (int64_t first = range.begin; first < range.end;) {
        const auto [matrix, left, right] = matrices.offsets_at(first / rows);
        const float* factors = reinterpret_cast<const float*>(buffers.addend.data) + right;
        for (int64_t k = 0; k < depth; ++k) column[k < whole ? k : k + overlap] = factors[k * step];
        const uint8_t* starts[block_rows];
        for (const int64_t end = std::min(range.end, (matrix + 1) * rows); first < end;) {
          const int64_t count = std::min(block_rows, end - first);
          for (int64_t row = 0; row < count; ++row)
            starts[row] = reinterpret_cast<const uint8_t*>(buffers.input.data) +
                          (left + (first - matrix * rows + row) * row_stride) * 4;
          gemm.along_depth[0]({.rows = starts,
                               .row_count = count,
                               .offsets = offsets,
                               .weights = {column, gemm.lanes},
                               .sink = {{reinterpret_cast<float*>(buffers.output.data) + first, 1}}});
          first += count;
        }
      }
    });
  };
}

}  // namespace

Kernel plan_float_product(const Layout& a, const Layout& b, Isa isa, int threads) {
  const FloatGemm gemm = float_gemm(isa);
  if (suits_one_column(a, b, gemm.lanes)) return times_one_column(a, b, gemm, threads);
  if (suits_one_column(transposed(b), transposed(a), gemm.lanes))
    return [multiply = times_one_column(transposed(b), transposed(a), gemm, threads)](const Buffers& buffers) {
      multiply({buffers.addend, buffers.output, buffers.input});
    };
  if (a.shape.back() > 0) return Product(a, b, gemm, threads);
  return [count = loop_over_products(a, b).size() * a.shape.rbegin()[1] * b.shape.back()](const Buffers& buffers) {
    std::fill_n(reinterpret_cast<float*>(buffers.output.data), count, 0.0F);
  };
}

}  // namespace qfuse::kernels
