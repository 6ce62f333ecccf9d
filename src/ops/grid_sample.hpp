#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Inputs: images [batch, channels, spatial...], and the points to read them at, [batch, spatial..., coordinates].
/// Coordinates run from -1 to 1, and list the last axis first.
struct GridSample {
  static constexpr std::string_view name = "GridSample";
  /// Whether -1 and 1 are the centres of the outer pixels, rather than their edges.
  int64_t align_corners = 0;
  /// Or "nearest" or "cubic".
  std::string mode = "linear";
  /// Or "border" or "reflection".
  std::string padding_mode = "zeros";

  void fields(auto&& visit) {
    visit("align_corners", align_corners);
    visit("mode", mode);
    visit("padding_mode", padding_mode);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
