#pragma once

#include "ops/elementwise.hpp"

namespace qfuse::ops {

struct Sin : FloatFunction {
  static constexpr std::string_view name = "Sin";
  void evaluate(Tensors in, Tensors out) const;
};

struct Cos : FloatFunction {
  static constexpr std::string_view name = "Cos";
  void evaluate(Tensors in, Tensors out) const;
};

struct Tan : FloatFunction {
  static constexpr std::string_view name = "Tan";
  void evaluate(Tensors in, Tensors out) const;
};

struct Asin : FloatFunction {
  static constexpr std::string_view name = "Asin";
  void evaluate(Tensors in, Tensors out) const;
};

struct Acos : FloatFunction {
  static constexpr std::string_view name = "Acos";
  void evaluate(Tensors in, Tensors out) const;
};

struct Atan : FloatFunction {
  static constexpr std::string_view name = "Atan";
  void evaluate(Tensors in, Tensors out) const;
};

struct Sinh : FloatFunction {
  static constexpr std::string_view name = "Sinh";
  void evaluate(Tensors in, Tensors out) const;
};

struct Cosh : FloatFunction {
  static constexpr std::string_view name = "Cosh";
  void evaluate(Tensors in, Tensors out) const;
};

struct Asinh : FloatFunction {
  static constexpr std::string_view name = "Asinh";
  void evaluate(Tensors in, Tensors out) const;
};

struct Acosh : FloatFunction {
  static constexpr std::string_view name = "Acosh";
  void evaluate(Tensors in, Tensors out) const;
};

struct Atanh : FloatFunction {
  static constexpr std::string_view name = "Atanh";
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
