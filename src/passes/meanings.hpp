#pragma once

#include <optional>
#include <vector>

#include "base/epilogue.hpp"
#include "graph/graph.hpp"

// What ONNX's nodes mean, whichever way they are spelled. The passes and the quantizer both go by these.
namespace qfuse {

/// input * scale + bias, with constants: a batch norm, a Neg, or an Add, Sub, Mul or Div.
struct Affine {
  Value* input = nullptr;
  /// The axis that the constants run along. Absent if there is one of each.
  std::optional<int64_t> axis{};
  std::vector<float> scale{};
  std::vector<float> bias{};
};

std::optional<Affine> as_affine(const Node& node);

/// The one axis of a value of this rank that a constant of several elements runs along, as it broadcasts.
std::optional<int64_t> axis_of(const Tensor& constant, int64_t rank);

/// For a float function of the first input, with constant parameters. The slopes of a `prelu` run along one axis.
std::optional<Stage> as_activation(const Node& node);

/// Whether it adds two float tensors that have the same shape for every input.
bool is_residual_add(const Node& node);

/// Whether it takes a run to know the value: otherwise it follows from constants and sizes, once for each plan.
bool depends_on_data(const Value* value);

/// A float Conv, Gemm or MatMul, as (data * weights) * scale + bias, where all but the data are constant.
struct LinearMap {
  /// The axis of the weights, input 1, that runs along the output's channels.
  int64_t output_axis = 0;
  /// The axis of the channels, in the data and in the output.
  int64_t channel_axis = 1;
  int64_t groups = 1;
  float scale = 1;
  std::vector<float> bias{};
};

/// The weights may also be dequantized constants.
std::optional<LinearMap> as_linear_map(const Node& node);

/// Float weights with each output channel multiplied by its scale.
Tensor scale_channels(const Tensor& weights, int64_t output_axis, std::span<const float> scales);

}  // namespace qfuse
