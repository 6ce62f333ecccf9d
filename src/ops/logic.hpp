#pragma once

#include "ops/elementwise.hpp"

namespace qfuse::ops {

/// Two boolean inputs, which broadcast.
struct Connective {
  Type infer(const Operands& in) const;
};

/// One float input, and a boolean result.
struct FloatTest {
  Type infer(const Operands& in) const;
};

struct And : Connective {
  static constexpr std::string_view name = "And";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Or : Connective {
  static constexpr std::string_view name = "Or";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Xor : Connective {
  static constexpr std::string_view name = "Xor";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct LessOrEqual : Comparison {
  static constexpr std::string_view name = "LessOrEqual";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct GreaterOrEqual : Comparison {
  static constexpr std::string_view name = "GreaterOrEqual";
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct IsNaN : FloatTest {
  static constexpr std::string_view name = "IsNaN";
  void evaluate(Tensors in, Tensors out) const;
};

struct IsInf : FloatTest {
  static constexpr std::string_view name = "IsInf";
  int64_t detect_negative = 1;
  int64_t detect_positive = 1;

  void fields(auto&& visit) {
    visit("detect_negative", detect_negative);
    visit("detect_positive", detect_positive);
  }
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
