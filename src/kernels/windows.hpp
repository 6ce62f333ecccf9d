#pragma once

#include <cstdint>

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// Finds each output pixel's window in the input. Where windows reach into the padding, a task first copies the rows
/// that it needs into a padded strip of its own, so that the inner loop knows no borders.
class Windows {
 public:
  /// `dense_pixels` asks that neighbouring pixels have no gap between them.
  Windows(const Geometry& geometry, int64_t channels, int64_t input_stride, bool dense_pixels);

  /// Where the byte of a tap and a channel lies from the start of its window. `y` counts through the window's planes.
  int64_t offset(int64_t y, int64_t x, int64_t channel) const {
    const int64_t row = y / geometry_.y.kernel * plane_step() + y % geometry_.y.kernel * geometry_.y.dilation;
    return (row * width_ + x * geometry_.x.dilation) * pixel_bytes_ + channel;
  }

  int64_t strip_bytes(Range pixels) const {
    return copies_ ? (rows_of(pixels).size() + (geometry_.z.kernel - 1) * plane_step()) * width_ * pixel_bytes_ : 0;
  }

  /// Sets `starts[i]` to the window of output pixel `pixels.begin + i`.
  void locate(const uint8_t* input, int32_t padding, Range pixels, uint8_t* strip, const uint8_t** starts) const;

 private:
  /// Rows count through the whole batch, each image's padding included.
  int64_t first_row_of(int64_t output_row) const {
    const auto& [batch, y, x, z] = geometry_;
    const int64_t plane = output_row / y.output;
    return (plane / z.output * depth_ + plane % z.output * z.stride) * height_ + output_row % y.output * y.stride;
  }
  /// The rows from one plane of a window to the next.
  int64_t plane_step() const { return geometry_.z.dilation * height_; }
  /// Those under the first plane of the pixels' windows.
  Range rows_of(Range pixels) const;
  void fill_strip(const uint8_t* input, int32_t padding, Range pixels, uint8_t* strip) const;

  Geometry geometry_;
  int64_t channels_;
  int64_t input_stride_;
  bool copies_;
  // The images that windows are read from: the padded ones if we copy, else the input's own.
  int64_t depth_;
  int64_t height_;
  int64_t width_;
  int64_t pixel_bytes_;
};

}  // namespace qfuse::kernels
