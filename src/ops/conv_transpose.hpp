#pragma once

#include "graph/op.hpp"
#include "ops/window.hpp"

namespace qfuse::ops {

/// Inputs: image [batch, channels, spatial...], weights [channels, filters / group, kernel...], optional bias.
struct ConvTranspose {
  static constexpr std::string_view name = "ConvTranspose";
  Window window{};
  int64_t group = 1;
  std::optional<std::vector<int64_t>> output_padding{};
  std::optional<std::vector<int64_t>> output_shape{};

  void fields(auto&& visit) {
    window.fields(visit);
    visit("group", group);
    visit("output_padding", output_padding);
    visit("output_shape", output_shape);
  }
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
  void evaluate(Tensors in, Tensors out) const;

  /// The window along each spatial axis, without sizes. The pads crop the output; a negative one extends it.
  /// Absent if they depend on sizes that aren't fixed.
  std::optional<std::vector<WindowAxis>> axes(const Dims& input, const Shape& kernel) const;
};

}  // namespace qfuse::ops
