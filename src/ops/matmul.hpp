#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// NumPy's matmul: leading axes broadcast, and a vector stands for one row or one column.
struct MatMul {
  static constexpr std::string_view name = "MatMul";
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// alpha * A * B + beta * C, where the optional C broadcasts to the product.
struct Gemm {
  static constexpr std::string_view name = "Gemm";
  float alpha = 1;
  float beta = 1;
  int64_t transA = 0;
  int64_t transB = 0;

  void fields(auto&& visit) {
    visit("alpha", alpha);
    visit("beta", beta);
    visit("transA", transA);
    visit("transB", transB);
  }
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The determinant of each matrix in the last two axes.
struct Det {
  static constexpr std::string_view name = "Det";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
