#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

// Operators of one family differ only in their arithmetic, and inherit their type inference.

/// One float input.
struct FloatFunction {
  Type infer(const Operands& in) const;
};

/// One float or integer input.
struct NumberFunction {
  Type infer(const Operands& in) const;
};

/// Two inputs of one type, which broadcast. Integers wrap around.
struct Arithmetic {
  Type infer(const Operands& in) const;
};

/// One or more inputs of one type, which broadcast.
struct Variadic {
  Type infer(const Operands& in) const;
};

/// Two inputs of one type, which broadcast, and a boolean result.
struct Comparison {
  Type infer(const Operands& in) const;
};

struct Add : Arithmetic {
  static constexpr std::string_view name = "Add";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Sub : Arithmetic {
  static constexpr std::string_view name = "Sub";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Mul : Arithmetic {
  static constexpr std::string_view name = "Mul";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Integers round toward zero.
struct Div : Arithmetic {
  static constexpr std::string_view name = "Div";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The remainder has the divisor's sign, or with `fmod` the dividend's.
struct Mod : Arithmetic {
  static constexpr std::string_view name = "Mod";
  int64_t fmod = 0;

  void fields(auto&& visit) { visit("fmod", fmod); }
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The exponent may have another type than the base.
struct Pow {
  static constexpr std::string_view name = "Pow";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Min : Variadic {
  static constexpr std::string_view name = "Min";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Max : Variadic {
  static constexpr std::string_view name = "Max";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Sum : Variadic {
  static constexpr std::string_view name = "Sum";
  void evaluate(Tensors in, Tensors out) const;
};

struct Neg : NumberFunction {
  static constexpr std::string_view name = "Neg";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Abs : NumberFunction {
  static constexpr std::string_view name = "Abs";
  void evaluate(Tensors in, Tensors out) const;
};

struct Sign : NumberFunction {
  static constexpr std::string_view name = "Sign";
  void evaluate(Tensors in, Tensors out) const;
};

struct Relu : NumberFunction {
  static constexpr std::string_view name = "Relu";
  void evaluate(Tensors in, Tensors out) const;
};

struct Sigmoid : FloatFunction {
  static constexpr std::string_view name = "Sigmoid";
  void evaluate(Tensors in, Tensors out) const;
};

struct Tanh : FloatFunction {
  static constexpr std::string_view name = "Tanh";
  void evaluate(Tensors in, Tensors out) const;
};

struct HardSwish : FloatFunction {
  static constexpr std::string_view name = "HardSwish";
  void evaluate(Tensors in, Tensors out) const;
};

struct Sqrt : FloatFunction {
  static constexpr std::string_view name = "Sqrt";
  void evaluate(Tensors in, Tensors out) const;
};

struct Exp : FloatFunction {
  static constexpr std::string_view name = "Exp";
  void evaluate(Tensors in, Tensors out) const;
};

struct Log : FloatFunction {
  static constexpr std::string_view name = "Log";
  void evaluate(Tensors in, Tensors out) const;
};

struct Erf : FloatFunction {
  static constexpr std::string_view name = "Erf";
  void evaluate(Tensors in, Tensors out) const;
};

struct Floor : FloatFunction {
  static constexpr std::string_view name = "Floor";
  void evaluate(Tensors in, Tensors out) const;
};

struct Ceil : FloatFunction {
  static constexpr std::string_view name = "Ceil";
  void evaluate(Tensors in, Tensors out) const;
};

/// Halves go to the even neighbour.
struct Round : FloatFunction {
  static constexpr std::string_view name = "Round";
  void evaluate(Tensors in, Tensors out) const;
};

struct Reciprocal : FloatFunction {
  static constexpr std::string_view name = "Reciprocal";
  void evaluate(Tensors in, Tensors out) const;
};

struct LeakyRelu {
  static constexpr std::string_view name = "LeakyRelu";
  float alpha = 0.01F;

  void fields(auto&& visit) { visit("alpha", alpha); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct HardSigmoid {
  static constexpr std::string_view name = "HardSigmoid";
  float alpha = 0.2F;
  float beta = 0.5F;

  void fields(auto&& visit) {
    visit("alpha", alpha);
    visit("beta", beta);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and a slope that broadcasts to it.
struct PRelu {
  static constexpr std::string_view name = "PRelu";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, then an optional minimum and an optional maximum of one element each.
struct Clip {
  static constexpr std::string_view name = "Clip";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Equal : Comparison {
  static constexpr std::string_view name = "Equal";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Less : Comparison {
  static constexpr std::string_view name = "Less";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Greater : Comparison {
  static constexpr std::string_view name = "Greater";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Not {
  static constexpr std::string_view name = "Not";
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Where {
  static constexpr std::string_view name = "Where";
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Cast {
  static constexpr std::string_view name = "Cast";
  static constexpr std::string_view required = "to";
  /// One of ONNX's codes for element types: see `onnx_code`.
  int64_t to = 0;

  void fields(auto&& visit) { visit("to", to); }
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
