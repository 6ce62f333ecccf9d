#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/cpu.hpp"
#include "kernels/int8_layer.hpp"

// A product for CPUs without VNNI that keeps its sums in 16 bits for a run of quads, and so needs little more than one
// multiplication for each. Each half of a quad has a sum of its own. It may wrap around on the way, and is right in the
// end if the true sum fits, which the norms of both sides prove: |x · w| <= |x| * |w|. Where they don't, runs are
// shorter. So the results are exact for any data, and only the speed depends on it.

namespace qfuse::kernels {

/// The bytes in the usual run.
inline constexpr int64_t wrapping_block = 32;

/// The largest squared norm of the levels that one 16-bit sum takes, in aligned runs of `run` bytes.
template <class T>
auto largest_squared_norm(std::span<const T> levels, int64_t run = wrapping_block) {
  using Sum = decltype(T{} * T{});
  Sum largest = 0;
  for (int64_t first = 0; first < std::ssize(levels); first += run) {
    Sum halves[2] = {};
    for (int64_t i = first; i < std::min(first + run, std::ssize(levels)); ++i)
      halves[i / 2 % 2] += levels[i] * levels[i];
    largest = std::max({largest, halves[0], halves[1]});
  }
  return largest;
}

/// Such norms of a row, for the runs of one and of two blocks that start at a block. They are rounded up to units.
struct RunNorms {
  static constexpr int unit_bits = 6;
  /// For a run that is not aligned.
  static constexpr int16_t never = INT16_MAX;

  int16_t single = 0;
  int16_t twice = 0;
};

/// The weights of a matrix, in panels of two vectors of channels.
class WrappingGemm {
 public:
  static constexpr int64_t tile_rows = 5;

  struct Product {
    /// Padded to whole cache lines.
    Rows<const uint8_t> rows;
    int64_t row_count;
    /// [tile][block], from `cover_norms`.
    const RunNorms* norms;
    /// [row][channel of the panel]
    int32_t* sums;
  };
  /// For each block, what its sums start from, and then its quads.
  struct Panel {
    const int8_t* weights = nullptr;
    int64_t blocks = 0;
    int32_t zero_point = 0;
    /// The largest norms of rows that suit runs of 2, 4, 8 and 16 quads.
    std::array<int32_t, 4> limits{};
  };

  static bool serves(Isa isa);
  /// Nothing if the instruction set has a better way, or the products of two neighbouring weights could saturate.
  static std::optional<WrappingGemm> pack(const Int8Weights& weights, Isa isa, PageHeap& heap);

  /// The largest norms of each tile's rows, from those of each row. Their stride counts bytes.
  void cover_norms(Rows<const uint8_t> norms, int64_t row_count, RunNorms* largest) const;
  int64_t norm_count(int64_t row_count) const { return ceil_div(row_count, tile_rows) * panels_[0].blocks; }

  int64_t panel_width() const { return width_; }
  void multiply(int64_t panel, const Product& product) const { multiply_(panels_[panel], product); }

 private:
  int64_t width_ = 0;
  std::vector<Panel> panels_;
  void (*multiply_)(const Panel&, const Product&) = nullptr;
};

}  // namespace qfuse::kernels
