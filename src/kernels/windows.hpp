#pragma once

#include <cstdint>

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// Finds each output pixel's window in the input. Where windows reach into the padding, a task first copies the rows
/// that it needs into a padded strip of its own, so that the inner loop knows no borders.
class Windows {
 public:
  /// `dense_pixels` asks that neighbouring pixels have no gap between them.
  Windows(const Geometry& geometry, int64_t channels, int64_t input_stride, bool dense_pixels, uint8_t padding);

  /// Where the byte of a tap and a channel lies from the start of its window.
  int64_t offset(int64_t y, int64_t x, int64_t channel) const {
    return (y * geometry_.y.dilation * width_ + x * geometry_.x.dilation) * pixel_bytes_ + channel;
  }

  int64_t strip_bytes(Range pixels) const { return copies_ ? rows_of(pixels).size() * width_ * pixel_bytes_ : 0; }

  /// Sets `starts[i]` to the window of output pixel `pixels.begin + i`.
  void locate(const uint8_t* input, Range pixels, uint8_t* strip, const uint8_t** starts) const;

 private:
  /// Rows count through the whole batch, each image's padding included.
  int64_t first_row_of(int64_t output_row) const {
    return output_row / geometry_.y.output * height_ + output_row % geometry_.y.output * geometry_.y.stride;
  }
  Range rows_of(Range pixels) const;
  void fill_strip(const uint8_t* input, Range pixels, uint8_t* strip) const;

  Geometry geometry_;
  int64_t channels_;
  int64_t input_stride_;
  uint8_t padding_;
  bool copies_;
  // The images that windows are read from: the padded ones if we copy, else the input's own.
  int64_t height_;
  int64_t width_;
  int64_t pixel_bytes_;
};

}  // namespace qfuse::kernels
