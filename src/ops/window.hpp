#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/window_axis.hpp"
#include "graph/dim.hpp"

namespace qfuse::ops {

/// The attributes that convolution and pooling share, as ONNX has them.
struct Window {
  std::string auto_pad = "NOTSET";
  std::optional<std::vector<int64_t>> dilations{};
  std::optional<std::vector<int64_t>> kernel_shape{};
  std::optional<std::vector<int64_t>> pads{};
  std::optional<std::vector<int64_t>> strides{};

  void fields(auto&& visit) {
    visit("auto_pad", auto_pad);
    visit("dilations", dilations);
    visit("kernel_shape", kernel_shape);
    visit("pads", pads);
    visit("strides", strides);
  }

  /// What the attributes say of each spatial axis, whatever the input's sizes are. Refuses bad attributes.
  std::vector<WindowAxis> declared_axes(int64_t input_rank, const Shape& kernel) const;
  /// The kernel's shape. Weights that are computed may have unknown sizes; the attribute then stands in.
  Shape kernel_of(const Dims& weights) const;
  bool pads_to_same_size() const { return auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER"; }
  /// The spatial sizes of the output, for an input of [batch, channels, spatial...]. Refuses bad attributes.
  Dims output_sizes(const Dims& input, const Shape& kernel, bool ceil_mode = false) const;
  /// Each spatial axis of such an input, with the padding worked out.
  std::vector<WindowAxis> axes(const Shape& input, const Shape& kernel, bool ceil_mode = false) const;
};

/// An attribute with one element for each of `length` axes. They are `least` where it is absent.
Shape checked_list(const std::optional<Shape>& list, std::string_view name, int64_t length, int64_t least);

}  // namespace qfuse::ops
