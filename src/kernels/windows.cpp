#include "kernels/windows.hpp"

#include <cstring>

namespace qfuse::kernels {
namespace {

int64_t span_of(const WindowAxis& axis, int64_t outputs) { return (outputs - 1) * axis.stride + axis.extent(); }

bool reaches_padding(const WindowAxis& axis) { return axis.pad_begin != 0 || span_of(axis, axis.output) > axis.input; }

bool is_pointwise(const WindowAxis& axis) { return axis.kernel == 1 && axis.stride == 1 && !reaches_padding(axis); }

}  // namespace

Windows::Windows(const Geometry& geometry, int64_t channels, int64_t input_stride, bool dense_pixels)
    : geometry_(geometry),
      channels_(channels),
      input_stride_(input_stride),
      copies_(reaches_padding(geometry.z) || reaches_padding(geometry.y) || reaches_padding(geometry.x) ||
              (dense_pixels && input_stride != channels)),
      depth_(copies_ ? span_of(geometry.z, geometry.z.output) : geometry.z.input),
      height_(copies_ ? span_of(geometry.y, geometry.y.output) : geometry.y.input),
      width_(copies_ ? span_of(geometry.x, geometry.x.output) : geometry.x.input),
      pixel_bytes_(copies_ ? channels : input_stride) {
  if (is_pointwise(geometry.z) && is_pointwise(geometry.y) && is_pointwise(geometry.x)) {
    width_ = geometry.output_pixels();
    depth_ = height_ = 1;
    geometry_ = {.x = {.input = width_, .output = width_}};
  }
}

Range Windows::rows_of(Range pixels) const {
  const int64_t per_row = geometry_.x.output;
  return {first_row_of(pixels.begin / per_row), first_row_of((pixels.end - 1) / per_row) + geometry_.y.extent()};
}

void Windows::fill_strip(const uint8_t* input, int32_t padding, Range pixels, uint8_t* strip) const {
  const auto& [batch, y, x, z] = geometry_;
  // A task within one long row, as in a 1-D convolution, copies only its own part.
  const int64_t first = pixels.begin % x.output;
  const Range columns =
      first + pixels.size() <= x.output ? Range{first * x.stride, span_of(x, first + pixels.size())} : Range{0, width_};
  const int64_t real_begin = std::clamp(x.pad_begin, columns.begin, columns.end);
  const Range real{real_begin, std::clamp(x.pad_begin + x.input, real_begin, columns.end)};

  const auto fill_row = [&](int64_t row, uint8_t* to) {
    const auto pad = [&](int64_t begin, int64_t end) {
      std::memset(to + begin * channels_, padding, (end - begin) * channels_);
    };
    const int64_t plane = row / height_;
    const int64_t input_plane = plane % depth_ - z.pad_begin;
    const int64_t input_row = row % height_ - y.pad_begin;
    if (!Range{0, z.input}.contains(input_plane) || !Range{0, y.input}.contains(input_row) || real.size() == 0)
      return pad(columns.begin, columns.end);
    const int64_t source = (plane / depth_ * z.input + input_plane) * y.input + input_row;
    const uint8_t* from = input + (source * x.input + real.begin - x.pad_begin) * input_stride_;
    pad(columns.begin, real.begin);
    if (input_stride_ == channels_)
      std::memcpy(to + real.begin * channels_, from, real.size() * channels_);
    else
      for (int64_t i = 0; i < real.size(); ++i)
        std::memcpy(to + (real.begin + i) * channels_, from + i * input_stride_, channels_);
    pad(real.end, columns.end);
  };

  // In a volume, the rows between those that the windows' planes read stay untouched.
  const Range rows = rows_of(pixels);
  for (int64_t tap = 0, row = 0; tap < z.kernel; ++tap)
    for (row = std::max(row, tap * plane_step()); row < tap * plane_step() + rows.size(); ++row)
      fill_row(rows.begin + row, strip + row * width_ * channels_);
}

void Windows::locate(const uint8_t* input, int32_t padding, Range pixels, uint8_t* strip,
                     const uint8_t** starts) const {
  if (copies_) fill_strip(input, padding, pixels, strip);
  const uint8_t* images = copies_ ? strip : input;
  const int64_t top = copies_ ? rows_of(pixels).begin : 0;
  const int64_t per_row = geometry_.x.output;
  const int64_t step = geometry_.x.stride * pixel_bytes_;
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t column = pixel % per_row;
    const uint8_t* start = images + (first_row_of(pixel / per_row) - top) * width_ * pixel_bytes_ + column * step;
    const int64_t count = std::min(per_row - column, pixels.end - pixel);
    for (int64_t i = 0; i < count; ++i) starts[i] = start + i * step;
    starts += count;
    pixel += count;
  }
}

}  // namespace qfuse::kernels
