#pragma once

#include "ops/elementwise.hpp"

// The smooth activations. The piecewise linear ones, sigmoid and tanh are in elementwise.hpp.
namespace qfuse::ops {

/// log(1 + x), exact near zero.
struct Log1p : FloatFunction {
  static constexpr std::string_view name = "Log1p";
  void evaluate(Tensors in, Tensors out) const;
};

/// exp(x) - 1, likewise.
struct Expm1 : FloatFunction {
  static constexpr std::string_view name = "Expm1";
  void evaluate(Tensors in, Tensors out) const;
};

/// log(1 + exp(x))
struct Softplus : FloatFunction {
  static constexpr std::string_view name = "Softplus";
  void evaluate(Tensors in, Tensors out) const;
};

/// x / (1 + |x|)
struct Softsign : FloatFunction {
  static constexpr std::string_view name = "Softsign";
  void evaluate(Tensors in, Tensors out) const;
};

/// x * tanh(softplus(x))
struct Mish : FloatFunction {
  static constexpr std::string_view name = "Mish";
  void evaluate(Tensors in, Tensors out) const;
};

/// alpha * (exp(x) - 1) below zero.
struct Elu : FloatFunction {
  static constexpr std::string_view name = "Elu";
  float alpha = 1;

  void fields(auto&& visit) { visit("alpha", alpha); }
  void evaluate(Tensors in, Tensors out) const;
};

/// gamma times Elu.
struct Selu : FloatFunction {
  static constexpr std::string_view name = "Selu";
  float alpha = 1.6732632F;
  float gamma = 1.050701F;

  void fields(auto&& visit) {
    visit("alpha", alpha);
    visit("gamma", gamma);
  }
  void evaluate(Tensors in, Tensors out) const;
};

struct Gelu {
  static constexpr std::string_view name = "Gelu";
  /// Or "tanh".
  std::string approximate = "none";

  void fields(auto&& visit) { visit("approximate", approximate); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
