#include "quantize/layers.hpp"

#include <cmath>

#include "ops/conv.hpp"
#include "ops/conv_transpose.hpp"
#include "ops/matmul.hpp"
#include "ops/recurrent.hpp"
#include "passes/passes.hpp"

namespace qfuse {
namespace {

using enum Multiplication::Kind;

/// Empty if nothing speaks against rounding these weights, of which each sum takes `depth`.
std::string fault_of(const Tensor& weights, int64_t depth) {
  if (depth > Target::max_int8_depth) return "its sums could overflow 32 bits";
  return all_finite(weights.elements<float>()) ? "" : "its weights are not all finite";
}

Multiplication examine_recurrent(const Node& node) {
  if (!node.op.is<ops::LSTM>()) return {&node, recurrent, {}, "of the recurrent layers, only an LSTM is rounded"};
  if (!passes::has_recurrent_kernel(node)) return {&node, recurrent, {}, "no INT8 kernel takes such an LSTM"};
  for (const Value* weights : {node.input(1), node.input(2)}) {
    if (std::string fault = fault_of(weights->constant, weights->constant.shape().back()); !fault.empty())
      return {&node, recurrent, {}, fault};
  }
  return {&node, recurrent};
}

Multiplication examine(const Node& node) {
  if (node.input(0)->type.dtype != DType::f32) return {&node, layer, {}, "it is not float32"};
  if (node.op.is<ops::LSTM, ops::GRU, ops::RNN>()) return examine_recurrent(node);
  const auto is_activation = [](const Value* input) { return !input->constant && input->type.rank() >= 2; };
  if (node.op.is<ops::MatMul>() && std::ranges::all_of(node.inputs, is_activation)) return {&node, product};
  const std::optional<LinearMap> map = as_linear_map(node);
  if (!map || !node.input(1)->constant) return {&node, layer, {}, "no INT8 kernel takes such weights"};
  const Tensor& weights = node.input(1)->constant;
  if (!all_finite(map->bias)) return {&node, layer, {}, "its weights are not all finite"};
  return {&node, layer, *map, fault_of(weights, weights.size() / std::ssize(map->bias))};
}

}  // namespace

bool all_finite(std::span<const float> values) {
  // Without an early exit, the loop is vectorized.
  return std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) == 0;
}

bool multiplies(const Node& node) {
  using namespace ops;
  return node.op.is<Conv, ConvTranspose, Gemm, MatMul, LSTM, GRU, RNN>();
}

std::vector<Multiplication> find_multiplications(const Graph& graph) {
  std::vector<Multiplication> layers;
  for (const Node& node : graph.nodes())
    if (multiplies(node)) layers.push_back(examine(node));
  return layers;
}

}  // namespace qfuse
