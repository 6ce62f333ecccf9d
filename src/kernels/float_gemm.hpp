#pragma once

#include <array>
#include <vector>

#include "base/memory.hpp"
#include "kernels/float_sink.hpp"

namespace qfuse::kernels {

alignas(cache_line) inline constexpr std::array<float, 64> zero_sums{};

/// Some pixels times one panel of float weights. Each sum adds its products in the order of the offsets.
struct FloatProduct {
  /// For each pixel, the first byte of its window, less `shift`.
  const uint8_t* const* rows = nullptr;
  int64_t row_count = 0;
  int64_t shift = 0;
  /// The bytes from there to each of the window's elements. There is at least one.
  std::span<const int32_t> offsets{};
  /// A row of whole vectors for each offset.
  Rows<const float> weights{};
  /// What the sums start from, in whole vectors.
  const float* start = zero_sums.data();
  /// The sums of earlier offsets, if any, which are added at the end.
  Rows<const float> earlier{};
  FloatSink sink{};
  /// The weights that come next, which are fetched meanwhile.
  const float* ahead = nullptr;
};

struct FloatGemm {
  using Multiply = void (*)(const FloatProduct&);

  int64_t lanes = 0;
  /// The vectors in the panel that suits many pixels best.
  int64_t best_vectors = 0;
  /// For panels of 1 to 4 vectors.
  std::array<Multiply, 4> by_vectors{};
  /// For 1 to 3 channels. Here each offset is that of a vector of elements, each channel has a vector of weights and
  /// one to start from, and the lanes are added up at the end. The sink's stages don't run.
  std::array<Multiply, 3> along_depth{};

  /// A whole number of tiles, for any panel.
  static constexpr int64_t row_grain = 24;

  void multiply(const FloatProduct& product) const { by_vectors[(product.sink.channels - 1) / lanes](product); }
  /// Cuts channels into panels. One or two pixels need wider ones, to have enough sums under way at once.
  std::vector<Range> panels_of(int64_t channels, bool few_rows = false) const;
};

FloatGemm float_gemm(Isa isa);

}  // namespace qfuse::kernels
