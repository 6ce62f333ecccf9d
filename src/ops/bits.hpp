#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Two inputs of one integer type, which broadcast.
struct Bitwise {
  Type infer(const Operands& in) const;
};

struct BitwiseAnd : Bitwise {
  static constexpr std::string_view name = "BitwiseAnd";
  void evaluate(Tensors in, Tensors out) const;
};

struct BitwiseOr : Bitwise {
  static constexpr std::string_view name = "BitwiseOr";
  void evaluate(Tensors in, Tensors out) const;
};

struct BitwiseXor : Bitwise {
  static constexpr std::string_view name = "BitwiseXor";
  void evaluate(Tensors in, Tensors out) const;
};

struct BitwiseNot {
  static constexpr std::string_view name = "BitwiseNot";
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// A shift to the right repeats the sign. One that is negative or too far moves every bit out.
struct BitShift {
  static constexpr std::string_view name = "BitShift";
  static constexpr std::string_view required = "direction";
  /// "LEFT" or "RIGHT".
  std::string direction{};

  void fields(auto&& visit) { visit("direction", direction); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The same bytes as another type of the same size.
struct BitCast {
  static constexpr std::string_view name = "BitCast";
  static constexpr std::string_view required = "to";
  int64_t to = 0;

  void fields(auto&& visit) { visit("to", to); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
