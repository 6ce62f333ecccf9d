#pragma once

#include "graph/op.hpp"

namespace qfuse::ops {

/// The inference form. Inputs: data, then scale, bias, mean and variance with one element for each channel.
struct BatchNormalization {
  static constexpr std::string_view name = "BatchNormalization";
  float epsilon = 1e-5F;

  void fields(auto&& visit) { visit("epsilon", epsilon); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct Softmax {
  static constexpr std::string_view name = "Softmax";
  int64_t axis = -1;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

struct LogSoftmax {
  static constexpr std::string_view name = "LogSoftmax";
  int64_t axis = -1;

  void fields(auto&& visit) { visit("axis", axis); }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Local response normalization, over `size` neighbouring channels.
struct LRN {
  static constexpr std::string_view name = "LRN";
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  std::optional<int64_t> size{};

  void fields(auto&& visit) {
    visit("alpha", alpha);
    visit("beta", beta);
    visit("bias", bias);
    visit("size", size);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

}  // namespace qfuse::ops
