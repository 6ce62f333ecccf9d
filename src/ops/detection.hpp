#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Inputs: boxes [batch, boxes, 4], scores [batch, classes, boxes], then optionally the most boxes for a class (else
/// none), the overlap above which a box is dropped, and the score that a box must exceed.
/// The output has a row of batch, class and box for each that stays, by falling score within a class.
struct NonMaxSuppression {
  static constexpr std::string_view name = "NonMaxSuppression";
  /// Whether a box is its centre and its size, rather than two opposite corners.
  int64_t center_point_box = 0;

  void fields(auto&& visit) { visit("center_point_box", center_point_box); }
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

/// The output has a column of indices for each element that is not zero.
struct NonZero {
  static constexpr std::string_view name = "NonZero";
  Type infer(const Operands& in) const;
  std::vector<Tensor> produce(Tensors in) const;
};

}  // namespace qfuse::ops
