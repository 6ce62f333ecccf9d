#pragma once

#include <array>
#include <cstdint>

#include "base/callback.hpp"
#include "base/cpu.hpp"
#include "kernels/requantizer.hpp"

namespace qfuse::kernels {

/// The channels in a panel, on any instruction set.
inline constexpr int64_t max_panel_width = 64;
alignas(cache_line) inline constexpr std::array<int32_t, max_panel_width> zero_starts{};

/// Some pixels times one panel of output channels. A matrix product and a convolution differ only in `offsets`.
struct PanelProduct {
  /// For each pixel, the first byte of its window.
  const uint8_t* const* rows = nullptr;
  int64_t row_count = 0;
  /// For each quad, where its four activations lie from there.
  const int32_t* offsets = nullptr;
  int64_t quad_count = 0;
  /// [quad][channel][4]
  const int8_t* weights = nullptr;
  /// What each channel's sum starts from.
  const int32_t* start = zero_starts.data();
  Sink sink{};
  /// If set, each tile's sums are kept in the sink's first rows, and this is called with its pixels. The stores that it
  /// makes then drain while the next tile is multiplied.
  Callback<Range> after_tile{};
};

struct GemmKernel {
  /// The channels in a vector.
  int64_t lanes = 0;
  /// The vectors in a full panel.
  int64_t max_vectors = 0;
  /// The pixels in a tile of a full panel.
  int64_t tile_rows = 0;
  /// Whether it takes quads two at a time, matched by `pair_quads`.
  bool pairs_quads = false;
  /// For panels of 1 to `max_vectors` vectors.
  std::array<void (*)(const PanelProduct&), 4> multiply{};
};

GemmKernel gemm_kernel(Isa isa);
/// The same tile for quads that are two signed words, in the rows and in the weights. It only keeps its sums.
GemmKernel word_gemm_kernel(Isa isa);

}  // namespace qfuse::kernels
