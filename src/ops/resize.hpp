#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/resize_taps.hpp"
#include "graph/op.hpp"

namespace qfuse::ops {

/// One axis of a resize.
struct ResizeAxis {
  int64_t input = 1;
  int64_t output = 1;
  float scale = static_cast<float>(output) / static_cast<float>(input);
  /// The part of the input that "tf_crop_and_resize" takes, from 0 to 1.
  float start = 0;
  float end = 1;
};

/// Inputs: the data, a region, scales, sizes.
struct Resize {
  static constexpr std::string_view name = "Resize";
  int64_t antialias = 0;
  std::optional<std::vector<int64_t>> axes{};
  std::string coordinate_transformation_mode = "half_pixel";
  float cubic_coeff_a = -0.75F;
  int64_t exclude_outside = 0;
  float extrapolation_value = 0;
  std::string keep_aspect_ratio_policy = "stretch";
  std::string mode = "nearest";
  std::string nearest_mode = "round_prefer_floor";

  void fields(auto&& visit) {
    visit("antialias", antialias);
    visit("axes", axes);
    visit("coordinate_transformation_mode", coordinate_transformation_mode);
    visit("cubic_coeff_a", cubic_coeff_a);
    visit("exclude_outside", exclude_outside);
    visit("extrapolation_value", extrapolation_value);
    visit("keep_aspect_ratio_policy", keep_aspect_ratio_policy);
    visit("mode", mode);
    visit("nearest_mode", nearest_mode);
  }

  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;

  /// The axes that it does something to. `in` are its inputs, of which it reads all but the data.
  std::vector<std::pair<int64_t, ResizeAxis>> changed_axes(const Shape& input, const Shape& output, Tensors in) const;
  /// The taps of some output positions. A crop of the result costs only its own positions.
  std::vector<ResizeTaps> taps(const ResizeAxis& axis, Range positions) const;
  /// Applies taps along one axis. The result is float32.
  Tensor resample(const Tensor& input, int64_t axis, std::span<const ResizeTaps> taps) const;
};

}  // namespace qfuse::ops
