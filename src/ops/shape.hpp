#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

struct Identity {
  static constexpr std::string_view name = "Identity";
  static constexpr bool reshapes = true;
  Type infer(const Operands& in) const { return in[0]; }
};

/// Inputs: data, and its new sizes. One may be -1, for whatever is left; 0 keeps the old size unless `allowzero`.
struct Reshape {
  static constexpr std::string_view name = "Reshape";
  static constexpr bool reshapes = true;
  int64_t allowzero = 0;

  void fields(auto&& visit) { visit("allowzero", allowzero); }
  Type infer(const Operands& in) const;
};

struct Flatten {
  static constexpr std::string_view name = "Flatten";
  static constexpr bool reshapes = true;
  int64_t axis = 1;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
};

/// Inputs: data, and optionally the axes to remove.
struct Squeeze {
  static constexpr std::string_view name = "Squeeze";
  static constexpr bool reshapes = true;
  Type infer(const Operands& in) const;
};

/// Inputs: data, and the axes of the output that are new.
struct Unsqueeze {
  static constexpr std::string_view name = "Unsqueeze";
  static constexpr bool reshapes = true;
  Type infer(const Operands& in) const;
};

struct Transpose {
  static constexpr std::string_view name = "Transpose";
  std::optional<std::vector<int64_t>> perm{};

  void fields(auto&& visit) { visit("perm", perm); }
  /// `perm`, or the axes in reverse where it is absent.
  std::vector<int64_t> permutation(int64_t rank) const;
  Type infer(const Operands& in) const;
  Layout view(const Layout& input, const Operands& in) const;
};

/// Inputs: data, starts, ends, and optionally axes and steps.
struct Slice {
  static constexpr std::string_view name = "Slice";
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  Layout view(const Layout& input, const Operands& in) const;
};

/// Inputs: data, and a shape to broadcast it with.
struct Expand {
  static constexpr std::string_view name = "Expand";
  Type infer(const Operands& in) const;
  Layout view(const Layout& input, const Operands& in) const;
};

struct ShapeOf {
  static constexpr std::string_view name = "Shape";
  int64_t start = 0;
  std::optional<int64_t> end{};

  void fields(auto&& visit) {
    visit("start", start);
    visit("end", end);
  }
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Size {
  static constexpr std::string_view name = "Size";
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct ConstantOfShape {
  static constexpr std::string_view name = "ConstantOfShape";
  Tensor value = Tensor::vector<float>({0});

  void fields(auto&& visit) { visit("value", value); }
  Type infer(const Operands& in) const;
  std::optional<Dims> contents(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
