#pragma once

#include "quantize/layers.hpp"

// ONNX Runtime picks an INT8 kernel only for a convolution whose result is rounded at once.
namespace qfuse {

/// The value that such an engine's kernel writes: the layer's result, or that of a clamp behind it.
const Value* kernel_result_of(const Node& layer);

/// Puts a Mul by ones between each convolution and an activation that no kernel takes in. The value that is rounded
/// there can then have channel scales, which the Mul undoes.
void separate_activations(Graph& graph);

/// Stores a layer's bias as int32, in units of the product of its data's scale and its weights'.
void store_integer_bias(Graph& graph, Node& layer, std::span<const float> bias, float data_scale,
                        std::span<const float> weight_scales);

}  // namespace qfuse
