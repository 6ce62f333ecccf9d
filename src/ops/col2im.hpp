#pragma once

#include "graph/op.hpp"
#include "ops/window.hpp"

namespace qfuse::ops {

/// Adds each window's column back to the pixels that it covers. Inputs: columns [batch, channels × taps, windows], the
/// image's spatial sizes, and the window's.
struct Col2Im {
  static constexpr std::string_view name = "Col2Im";
  Window window{};

  void fields(auto&& visit) {
    visit("dilations", window.dilations);
    visit("pads", window.pads);
    visit("strides", window.strides);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
