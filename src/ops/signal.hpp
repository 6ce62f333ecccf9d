#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// The discrete Fourier transform. Inputs: a signal whose last axis holds a real and maybe an imaginary part, then
/// optionally the length to pad or cut it to, and the axis.
struct DFT {
  static constexpr std::string_view name = "DFT";
  int64_t inverse = 0;
  /// The signal is real, so its spectrum, which is the output or with `inverse` the input, has only the first half.
  int64_t onesided = 0;

  void fields(auto&& visit) {
    visit("inverse", inverse);
    visit("onesided", onesided);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Triangular filters. Inputs: their number, the transform's length, the sample rate, and the lowest and the highest
/// frequency.
struct MelWeightMatrix {
  static constexpr std::string_view name = "MelWeightMatrix";
  int64_t output_datatype = 1;

  void fields(auto&& visit) { visit("output_datatype", output_datatype); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
