#pragma once

#include "graph/rewrite.hpp"
#include "ops/fused.hpp"
#include "passes/passes.hpp"

// The words that several passes' patterns share.
namespace qfuse::passes {

inline constexpr Var x{0};
inline constexpr Var y{1};
inline constexpr Var inner{2};
inline constexpr Var weights{3};

/// The operator of a node that a pattern has shown to be a T.
template <Operator T>
const T& op_of(const Node& node) {
  return *node.op.as<T>();
}

template <Operator T>
const Node* made_by(const Value* value) {
  return value && value->producer && value->producer->op.is<T>() ? value->producer : nullptr;
}

/// The one element of a constant.
inline std::optional<float> scalar_of(const Value* value) {
  if (value == nullptr || !value->constant || value->constant.size() != 1) return std::nullopt;
  return value->constant.to_vector<float>()[0];
}

inline bool is_constant_or_absent(const Value* value) { return value == nullptr || value->constant; }

/// A node's inputs with another value in the first place.
inline std::vector<Value*> inputs_with(const Node& node, Value* first) {
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = first;
  return inputs;
}

inline bool is_reshape(const Node& node) { return node.op.reshapes(); }
inline bool is_view(const Node& node) { return node.op.is_view(); }

/// One that a kernel runs, on floats or on quantized values.
inline bool is_max_pool(const Node& node) { return node.op.is<ops::MaxPool, ops::GlobalMaxPool>(); }

inline bool only_converts(const Node& node) {
  const auto* pointwise = node.op.as<ops::Pointwise>();
  return pointwise != nullptr && pointwise->epilogue.only_stores();
}

inline bool is_quantize(const Node& node) {
  return only_converts(node) && node.input(0)->type.dtype == DType::f32 && node.output()->type.quantization;
}

inline bool is_dequantize(const Node& node) {
  return only_converts(node) && node.input(0)->type.quantization && node.output()->type.dtype == DType::f32;
}

inline bool rescales_sums(const Node& node) {
  return node.op.is<ops::Pointwise>() && node.input(0)->type.dtype == DType::i32;
}

inline bool writes_float(const Node& node) { return node.output()->type.dtype == DType::f32; }

/// A Pointwise that only scales and shifts floats: each channel by its own constants, or all alike.
inline bool only_scales(const Node& node) {
  const auto* pointwise = node.op.as<ops::Pointwise>();
  if (pointwise == nullptr || !writes_float(node) || rescales_sums(node)) return false;
  const Epilogue& epilogue = pointwise->epilogue;
  if (!epilogue.scale.empty()) return epilogue.stages.empty();
  return epilogue.stages.size() == 1 && epilogue.stages[0].kind == Stage::Kind::affine;
}

/// Continues the scale and the bias of `first`, which has no stages, with the epilogue of such a Pointwise.
inline void fold_into_scale(Epilogue& first, const Epilogue& affine) {
  for (size_t channel = 0; channel < first.scale.size(); ++channel) {
    const float scale = affine.scale.empty() ? affine.stages[0].alpha : affine.scale[channel];
    const float bias = affine.scale.empty() ? affine.stages[0].beta : affine.bias[channel];
    first.scale[channel] *= scale;
    first.bias[channel] = first.bias[channel] * scale + bias;
  }
}

/// A Pointwise that is one stage.
inline ops::Pointwise one_stage(std::string_view label, Stage stage) {
  return {std::string(label), {.stages = {stage}}};
}

/// The same epilogue with a float result, which is rounded as its bytes were.
inline Epilogue rounding_to_float(Epilogue epilogue) {
  epilogue.stages.push_back(
      {Stage::Kind::round, epilogue.output.scale, static_cast<float>(epilogue.output.zero_point)});
  epilogue.dtype = DType::f32;
  return epilogue;
}

/// Whether it is a Pointwise that can continue another epilogue: a scale can be a stage, but a bias cannot.
inline bool has_no_bias(const Node& node) {
  const auto* pointwise = node.op.as<ops::Pointwise>();
  return pointwise && std::ranges::all_of(pointwise->epilogue.bias, [](float bias) { return bias == 0; });
}

/// Continues `first`, which ends in float, with all of `second`, which has no bias.
inline Epilogue followed_by(Epilogue first, const Epilogue& second) {
  if (!second.scale.empty()) {
    first.stages.push_back({Stage::Kind::slope});
    first.slopes.push_back(second.scale);
  }
  first.stages.insert(first.stages.end(), second.stages.begin(), second.stages.end());
  if (second.has_addend()) first.addend = second.addend;
  first.slopes.insert(first.slopes.end(), second.slopes.begin(), second.slopes.end());
  first.dtype = second.dtype;
  first.output = second.output;
  return first;
}

}  // namespace qfuse::passes
