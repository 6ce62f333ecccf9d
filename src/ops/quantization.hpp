#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

// Both take data, a scale and an optional zero point. One scale is for the whole tensor; a list runs along `axis`.
// With a `block_size`, scales have the rank of the data, and each serves that many elements along `axis`.

struct QuantizeLinear {
  static constexpr std::string_view name = "QuantizeLinear";
  int64_t axis = 1;
  int64_t block_size = 0;
  /// ONNX's code for the output's type, or 0 for that of the zero point, which is uint8 where there is none.
  int64_t output_dtype = 0;
  /// Concerns 8-bit floats only: integers always saturate.
  int64_t saturate = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("block_size", block_size);
    visit("output_dtype", output_dtype);
    visit("saturate", saturate);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct DequantizeLinear {
  static constexpr std::string_view name = "DequantizeLinear";
  int64_t axis = 1;
  int64_t block_size = 0;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("block_size", block_size);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Quantizes to uint8 over the data's own range, widened to include zero. Outputs: the levels, the scale, the zero
/// point.
struct DynamicQuantizeLinear {
  static constexpr std::string_view name = "DynamicQuantizeLinear";
  /// For low <= 0 <= high.
  static Quantization covering(float low, float high);
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
