#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// Inputs: a start, a limit that is left out, and a step.
struct RangeOf {
  static constexpr std::string_view name = "Range";
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: data, and the axis.
struct Cumulative {
  int64_t exclusive = 0;
  int64_t reverse = 0;

  void fields(auto&& visit) {
    visit("exclusive", exclusive);
    visit("reverse", reverse);
  }
  Type infer(const Operands& in) const;
};

struct CumSum : Cumulative {
  static constexpr std::string_view name = "CumSum";
  void evaluate(Tensors in, Tensors out) const;
};

struct CumProd : Cumulative {
  static constexpr std::string_view name = "CumProd";
  void evaluate(Tensors in, Tensors out) const;
};

/// log(CumSum(exp(x))), without overflow.
struct LogCumSumExp {
  static constexpr std::string_view name = "LogCumSumExp";
  int64_t axis = 0;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Inputs: indices, the depth, and the two values for off and on. An index out of range gives a line that is all off.
struct OneHot {
  static constexpr std::string_view name = "OneHot";
  int64_t axis = -1;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
