#pragma once

#include <array>

#include "kernels/requantizer.hpp"

/// Winograd's F(4×4, 3×3) (Lavin and Gray 2016) makes a tile of 16 pixels from 36 products, where the direct form takes
/// 144. Its fractions are 24ths along each axis, so it runs in integers if the result may be 576 times too large.
/// Transformed activations and weights then fit in 16 bits. Their sums overflow, but are right modulo 2^32, and since
/// 576 is 64 × 9 and 9 has an inverse there, that gives the true sum modulo 2^26.
namespace qfuse::kernels::winograd {

/// The pixels along one side of a tile, and of what it reads.
inline constexpr int64_t side = 4;
inline constexpr int64_t window = 6;
inline constexpr int64_t points = window * window;
/// Sums must be smaller than this, in magnitude.
inline constexpr int64_t sum_limit = 1 << 25;
/// The input channels whose weights are transformed at once, so that they stay in the first cache.
inline constexpr int64_t chunk = 64;
/// The vectors of output channels in a panel.
inline constexpr int64_t vectors = 2;

/// Some tiles on their way through the steps.
struct Tiles {
  int64_t count = 0;
  int64_t channels = 0;
  /// [chunk][point][tile][channel]
  int16_t* inputs = nullptr;
  /// [tile][point][channel], for one panel.
  int32_t* products = nullptr;

  /// A gap keeps the points out of each other's cache sets.
  int64_t point_stride() const { return count * chunk + cache_line / 2; }
  int64_t input_words() const { return ceil_div(channels, chunk) * points * point_stride(); }
};

struct Steps {
  /// The channels in a vector.
  int64_t lanes = 0;
  /// `windows` has each tile's first byte.
  void (*transform_inputs)(const Tiles& tiles, const uint8_t* const* windows, int64_t row_stride,
                           int64_t pixel_stride) = nullptr;
  /// A panel's weights stay bytes, an eighth of their transformed size, and are transformed as they are needed. They
  /// lie as [pair of inputs][vector][column], and there as [lane][input][top and bottom tap], then [lane][input] for
  /// the middle tap. There is one for each number of vectors with real channels.
  std::array<void (*)(const Tiles& tiles, const int8_t* panel), vectors> multiply{};
  /// Writes the sums of a row of `count` tiles as [4][4 × count][channel].
  void (*transform_outputs)(const int32_t* products, int64_t count, const int32_t* start, int32_t* sums) = nullptr;
  /// Takes rows of the sink's sums through its requantizer.
  void (*requantize)(const Sink& sink, int64_t rows) = nullptr;

  int64_t panel_width() const { return vectors * lanes; }
};

Steps steps_for(Isa isa);

}  // namespace qfuse::kernels::winograd
