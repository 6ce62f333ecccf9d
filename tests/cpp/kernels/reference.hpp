#pragma once

#include <optional>

#include "base/epilogue.hpp"
#include "kernels/guarded_rows.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// The bounds on each output. They are equal, except after a stage such as a sigmoid.
struct Expected {
  Matrix low;
  Matrix high = low;
};

/// The arithmetic of base/epilogue.hpp, one element at a time. Only the last stage may be an inexact one.
Expected reference_epilogue(const Epilogue& epilogue, const Matrix& results, const Matrix& addend);

/// The arithmetic of requantizer.hpp, or nothing where it must decline.
std::optional<Expected> reference_requantizer(const Epilogue& epilogue, const Matrix& sums, const Matrix& addend);

/// One position of a window.
struct Tap {
  /// Its place in the window, in row-major order.
  int64_t index = 0;
  /// The input pixel under it, if there is one.
  std::optional<int64_t> pixel{};
};

/// The taps of an output pixel that lie in the input or its padding.
std::vector<Tap> taps_of(const Geometry& geometry, int64_t output_pixel);

/// Sets an axis's output size from its other fields.
WindowAxis with_output(WindowAxis axis, bool rounds_up = false);

}  // namespace qfuse::kernels
