#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Pools bilinear samples of regions. Inputs: images, regions [count, 4] as left, top, right and bottom, and the index
/// of each one's image.
struct RoiAlign {
  static constexpr std::string_view name = "RoiAlign";
  std::string coordinate_transformation_mode = "half_pixel";
  std::string mode = "avg";
  int64_t output_height = 1;
  int64_t output_width = 1;
  /// Samples along each side of a bin, or 0 for one to a pixel.
  int64_t sampling_ratio = 0;
  float spatial_scale = 1;

  void fields(auto&& visit) {
    visit("coordinate_transformation_mode", coordinate_transformation_mode);
    visit("mode", mode);
    visit("output_height", output_height);
    visit("output_width", output_width);
    visit("sampling_ratio", sampling_ratio);
    visit("spatial_scale", spatial_scale);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: images, and regions [count, 5] as the image's index, left, top, right and bottom.
struct MaxRoiPool {
  static constexpr std::string_view name = "MaxRoiPool";
  static constexpr std::string_view required = "pooled_shape";
  std::vector<int64_t> pooled_shape{};
  float spatial_scale = 1;

  void fields(auto&& visit) {
    visit("pooled_shape", pooled_shape);
    visit("spatial_scale", spatial_scale);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
