#pragma once

#include "graph/op.hpp"

// Operators that hold a compiled graph together. No file has them.
namespace qfuse::ops {

/// Sizes by their formulas, in place of the operators that computed them. Its inputs are those of the graph.
struct Sizes {
  static constexpr std::string_view name = "Sizes";
  Type type;
  Dims formulas;

  Type infer(const Operands& /*in*/) const { return type; }
  std::optional<Dims> contents(const Operands& in) const {
    Dims sizes;
    for (const Dim& formula : formulas)
      sizes.push_back(formula.substitute([&](const Symbol& symbol) { return in[symbol.input].shape[symbol.axis]; }));
    return sizes;
  }
};

/// Marks an input whose elements each plan knows, so that passes leave what follows from it for the plan to compute.
struct Planned {
  static constexpr std::string_view name = "Planned";
  static constexpr bool reshapes = true;
  Type infer(const Operands& in) const { return in[0]; }
};

/// Turns a file's raw 8-bit integers into a quantized value, or back. Quantized values are unsigned, so int8 moves by
/// 128.
struct Relabel {
  static constexpr std::string_view name = "Relabel";
  DType dtype = DType::u8;
  std::optional<Quantization> quantization{};

  Type infer(const Operands& in) const { return {dtype, in[0].shape, quantization}; }
};

/// Shows its input to an observer.
struct Tap {
  static constexpr std::string_view name = "Tap";
  int64_t index = 0;
  int64_t channel_axis = -1;

  std::vector<Type> infer(const Operands& /*in*/) const { return {}; }
};

}  // namespace qfuse::ops
