#include "passes/meanings.hpp"

#include <cmath>
#include <limits>
#include <set>

#include "ops/activations.hpp"
#include "ops/internal.hpp"
#include "ops/matmul.hpp"
#include "ops/normalization.hpp"
#include "ops/packing.hpp"
#include "ops/quantization.hpp"
#include "ops/shape.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse {
namespace {

using namespace ops;
using passes::is_constant_or_absent;
using passes::scalar_of;

constexpr float infinity = std::numeric_limits<float>::infinity();

bool is_float_node(const Node& node) { return node.outputs.size() == 1 && passes::writes_float(node); }

bool has_constant_parameters(const Node& node, size_t first = 1) {
  return node.inputs.size() <= first ||
         std::ranges::all_of(std::span(node.inputs).subspan(first), is_constant_or_absent);
}

Affine batch_norm(const Node& node, float epsilon) {
  Affine affine{node.input(0), 1, node.input(1)->constant.to_vector<float>(),
                node.input(2)->constant.to_vector<float>()};
  const std::span<const float> mean = node.input(3)->constant.elements<float>();
  const std::span<const float> variance = node.input(4)->constant.elements<float>();
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    const double scale = affine.scale[channel] / std::sqrt(double{variance[channel]} + epsilon);
    affine.scale[channel] = static_cast<float>(scale);
    affine.bias[channel] = static_cast<float>(affine.bias[channel] - scale * mean[channel]);
  }
  return affine;
}

/// Whether a reader jumps at whole numbers, which a product with a reciprocal can just miss.
bool is_rounded_next(const Value* value) {
  return std::ranges::any_of(value->readers, [](const Node* node) { return node->op.is<Floor, Ceil, Round, Cast>(); });
}

std::optional<Affine> arithmetic(const Node& node) {
  const bool constant_first = static_cast<bool>(node.input(0)->constant);
  const Tensor& constant = node.input(constant_first ? 0 : 1)->constant;
  Affine affine{node.input(constant_first ? 1 : 0)};
  const Type& type = affine.input->type;
  if (!constant || constant.size() == 0 || type.shape != node.output()->type.shape ||
      (node.op.is<Div>() && (constant_first || is_rounded_next(node.output()))))
    return std::nullopt;
  affine.axis = axis_of(constant, type.rank());
  if (constant.size() > 1 && !affine.axis) return std::nullopt;
  for (const float value : constant.elements<float>()) {
    const bool subtracts = node.op.is<Sub>();
    const float scale = node.op.is<Mul>()             ? value
                        : node.op.is<Div>()           ? 1 / value
                        : subtracts && constant_first ? -1
                                                      : 1;
    if (node.op.is<Div>() && !std::isnormal(scale)) return std::nullopt;
    affine.scale.push_back(scale);
    affine.bias.push_back(node.op.is<Mul, Div>() ? 0 : subtracts && !constant_first ? -value : value);
  }
  return affine;
}

std::optional<Stage> as_power(const Node& node) {
  const std::optional<float> exponent = scalar_of(node.input(1));
  if (!exponent || !std::isfinite(*exponent) || node.input(0)->type != node.output()->type) return std::nullopt;
  return *exponent == 0.5F ? Stage{Stage::Kind::sqrt} : Stage{Stage::Kind::power, *exponent};
}

std::optional<Stage> as_prelu(const Node& node) {
  if (const std::optional<float> slope = scalar_of(node.input(1))) return Stage{Stage::Kind::leaky_relu, *slope};
  if (!axis_of(node.input(1)->constant, node.input(0)->type.rank())) return std::nullopt;
  return Stage{Stage::Kind::prelu};
}

bool is_weights(const Value* value) {
  const Node* source = value->producer;
  const bool fixed =
      value->constant || (source && source->op.is<DequantizeLinear>() && has_constant_parameters(*source, 0));
  return fixed && product(value->type.shape) != 0;
}

}  // namespace

std::optional<int64_t> axis_of(const Tensor& constant, int64_t rank) {
  const auto axis = std::ranges::find(constant.shape(), constant.size());
  if (constant.size() <= 1 || axis == constant.shape().end()) return std::nullopt;
  return rank - (constant.shape().end() - axis);
}

std::optional<Affine> as_affine(const Node& node) {
  if (!is_float_node(node)) return std::nullopt;
  if (node.op.is<Add, Sub, Mul, Div>()) return arithmetic(node);
  if (node.op.is<Neg>()) return Affine{node.input(0), {}, {-1}, {-0.0F}};
  const auto* norm = node.op.as<BatchNormalization>();
  if (norm && has_constant_parameters(node) && node.input(0)->type.rank() >= 2) return batch_norm(node, norm->epsilon);
  return std::nullopt;
}

std::optional<Stage> as_activation(const Node& node) {
  using enum Stage::Kind;
  if (!is_float_node(node) || !has_constant_parameters(node)) return std::nullopt;
  if (node.op.is<Relu>()) return Stage{clamp, 0, infinity};
  if (node.op.is<Clip>())
    return Stage{clamp, scalar_of(node.input(1)).value_or(-infinity), scalar_of(node.input(2)).value_or(infinity)};
  if (const auto* leaky = node.op.as<LeakyRelu>()) return Stage{leaky_relu, leaky->alpha};
  if (node.op.is<Sigmoid>()) return Stage{sigmoid};
  if (node.op.is<Tanh>()) return Stage{tanh};
  if (const auto* hard = node.op.as<HardSigmoid>()) return Stage{hard_sigmoid, hard->alpha, hard->beta};
  if (node.op.is<HardSwish>()) return Stage{hard_swish, 1.0F / 6, 0.5F};
  if (node.op.is<PRelu>()) return as_prelu(node);
  if (node.op.is<Softplus>()) return Stage{softplus};
  if (node.op.is<Mish>()) return Stage{mish};
  if (const auto* form = node.op.as<Gelu>()) return Stage{form->approximate == "tanh" ? gelu_tanh : gelu};
  if (const auto* unit = node.op.as<Elu>()) return Stage{elu, unit->alpha, 1};
  if (const auto* unit = node.op.as<Selu>()) return Stage{elu, unit->alpha * unit->gamma, unit->gamma};
  if (node.op.is<Abs>()) return Stage{abs};
  if (node.op.is<Sqrt>()) return Stage{sqrt};
  if (node.op.is<Exp>()) return Stage{exp};
  if (node.op.is<Log>()) return Stage{log};
  if (node.op.is<Reciprocal>()) return Stage{power, -1};
  if (node.op.is<Pow>()) return as_power(node);
  return std::nullopt;
}

bool is_residual_add(const Node& node) {
  return node.op.is<Add>() && is_float_node(node) && node.input(0)->type == node.input(1)->type;
}

bool depends_on_data(const Value* value) {
  std::set<const Value*> seen;
  for (std::vector<const Value*> pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (next == nullptr || next->constant || !seen.insert(next).second) continue;
    const Node* node = next->producer;
    if (node && node->op.is<Sizes, InferredSizes, ShapeOf, Size, Planned>()) continue;
    if (node == nullptr || !node->op.can_fold() || as_linear_map(*node)) return true;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return false;
}

std::optional<LinearMap> as_linear_map(const Node& node) {
  if (!node.op.is<Conv, Gemm, MatMul>() || !is_float_node(node) || !is_weights(node.input(1)) ||
      !has_constant_parameters(node, 2))
    return std::nullopt;
  const Type& weights = node.input(1)->type;
  LinearMap map{.output_axis = 1, .channel_axis = node.input(0)->type.rank() - 1};
  float bias_scale = 1;
  if (const auto* conv = node.op.as<Conv>()) {
    if (weights.rank() > Target::max_image_rank) return std::nullopt;
    map = {.groups = conv->group};
  } else if (const auto* gemm = node.op.as<Gemm>()) {
    if (gemm->transA != 0) return std::nullopt;
    map = {.output_axis = gemm->transB != 0 ? 0 : 1, .scale = gemm->alpha};
    bias_scale = gemm->beta;
  } else if (weights.rank() != 2) {
    return std::nullopt;
  }

  map.bias.resize(weights.shape[map.output_axis].value());
  if (node.input(2) == nullptr) return map;
  const Tensor& bias = node.input(2)->constant;
  if (bias.rank() == 2 && bias.shape()[0] != 1) return std::nullopt;
  const std::span<const float> values = bias.elements<float>();
  for (size_t channel = 0; channel < map.bias.size(); ++channel)
    map.bias[channel] = bias_scale * values[channel % values.size()];
  return map;
}

Tensor scale_channels(const Tensor& weights, int64_t output_axis, std::span<const float> scales) {
  if (std::ranges::count(scales, 1.0F) == std::ssize(scales)) return weights;
  const Tensor scaled(DType::f32, weights.shape());
  const int64_t run = element_count(std::span(weights.shape()).subspan(output_axis + 1));
  const std::span<const float> from = weights.elements<float>();
  float* to = scaled.elements<float>().data();
  for (auto next = from.begin(); next != from.end();)
    for (const float scale : scales) {
      to = std::transform(next, next + run, to, [=](float weight) { return weight * scale; });
      next += run;
    }
  return scaled;
}

}  // namespace qfuse
