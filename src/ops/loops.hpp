#pragma once

#include "base/formula.hpp"
#include "graph/op.hpp"

// The operators that passes make for what lies between the layers. Like those in fused.hpp, only kernels run them.
namespace qfuse::ops {

/// Its inputs broadcast, and are read as floats whatever their types.
struct Elementwise {
  static constexpr std::string_view name = "Elementwise";
  /// What a plan calls it.
  std::string label{};
  Formula formula{};

  Type infer(const Operands& in) const;
};

/// Gives floats a mean of 0 and a variance of 1 along some axes, and ends in an epilogue without slopes.
/// Inputs: data, and an addend of its shape.
struct Normalize {
  static constexpr std::string_view name = "Normalize";
  /// In rising order.
  std::vector<int64_t> axes{};
  float epsilon = 0;
  /// If not, the mean is taken to be 0.
  bool centers = true;
  /// If there are any, the axes are those of an image, and each group of channels is normalized as one.
  int64_t groups = 0;
  Epilogue epilogue{};
  /// The axis that the epilogue's constants run along: the channels of an image, or else the only one of `axes`.
  int64_t channel_axis = 0;

  /// Whether the axes are all those behind the batch and the channels.
  bool spans_image(int64_t rank) const { return axes[0] == 2 && std::ssize(axes) == rank - 2; }
  Type infer(const Operands& in) const;
};

}  // namespace qfuse::ops
