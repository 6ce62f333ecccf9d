#pragma once

#include "ops/conv.hpp"

// Exact sums, in int32, of products of bytes less their zero points. Inputs: two tensors of bytes, then their optional
// zero points.
namespace qfuse::ops {

/// A list of zero points runs along the rows of the first factor, and along the columns of the second.
struct MatMulInteger {
  static constexpr std::string_view name = "MatMulInteger";

  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The weights may have a zero point for each filter.
struct ConvInteger {
  static constexpr std::string_view name = "ConvInteger";
  Conv conv{};

  void fields(auto&& visit) { conv.fields(visit); }
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const { return conv.multiply_adds(in, output); }
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
