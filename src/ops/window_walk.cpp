#include "ops/window_walk.hpp"

namespace qfuse::ops {

WindowWalk::WindowWalk(std::vector<WindowAxis> axes) : axes_(std::move(axes)) {
  axes_.insert(axes_.begin(), 3 - axes_.size(), WindowAxis{});
}

int64_t WindowWalk::product_of(int64_t WindowAxis::* field) const {
  return axes_[0].*field * axes_[1].*field * axes_[2].*field;
}

void WindowWalk::move_to(int64_t position) {
  const WindowAxis& depth = axes_[0];
  const WindowAxis& height = axes_[1];
  const WindowAxis& width = axes_[2];
  const int64_t z = position / width.output / height.output;
  const int64_t y = position / width.output % height.output;
  const int64_t x = position % width.output;
  const Range planes = depth.real_taps(z);
  const Range rows = height.real_taps(y);
  const Range columns = width.real_taps(x);
  taps_.clear();
  for (int64_t plane = planes.begin; plane < planes.end; ++plane)
    for (int64_t row = rows.begin; row < rows.end; ++row)
      for (int64_t column = columns.begin; column < columns.end; ++column)
        taps_.push_back(
            {(depth.source(z, plane) * height.input + height.source(y, row)) * width.input + width.source(x, column),
             (plane * height.kernel + row) * width.kernel + column});
  padded_tap_count_ =
      static_cast<double>(depth.padded_taps(z).size()) * height.padded_taps(y).size() * width.padded_taps(x).size();
}

}  // namespace qfuse::ops
