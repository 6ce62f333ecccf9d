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

/// Normalizes over `axis` and all later axes. Inputs: data, a scale and an optional bias, which broadcast to it.
/// Outputs: the result, the mean, and the reciprocal of the standard deviation.
struct LayerNormalization {
  static constexpr std::string_view name = "LayerNormalization";
  int64_t axis = -1;
  float epsilon = 1e-5F;
  int64_t stash_type = 1;

  void fields(auto&& visit) {
    visit("axis", axis);
    visit("epsilon", epsilon);
    visit("stash_type", stash_type);
  }
  std::vector<Type> infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// Normalizes each image's groups of channels. Inputs: data, then a scale and a bias for each channel.
struct GroupNormalization {
  static constexpr std::string_view name = "GroupNormalization";
  static constexpr std::string_view required = "num_groups";
  float epsilon = 1e-5F;
  int64_t num_groups = 0;
  int64_t stash_type = 1;

  void fields(auto&& visit) {
    visit("epsilon", epsilon);
    visit("num_groups", num_groups);
    visit("stash_type", stash_type);
  }
  Type infer(const Operands& in) const;
  void evaluate(Tensors in, Tensors out) const;
};

/// The same, where each channel is a group.
struct InstanceNormalization {
  static constexpr std::string_view name = "InstanceNormalization";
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
