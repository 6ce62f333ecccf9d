#pragma once

#include "runtime/planner.hpp"

namespace qfuse {

/// Adds the steps that compute a node: those of the first lowering that takes it, or else its plain evaluation.
void lower(Planner& planner, const Node& node);

/// One for each kernel family. Each returns false, having done nothing, for a node that isn't its own.
namespace lowerings {
bool view(Planner& planner, const Node& node);
bool concat(Planner& planner, const Node& node);
bool split(Planner& planner, const Node& node);
bool rearrange(Planner& planner, const Node& node);
bool packing(Planner& planner, const Node& node);
bool relabel(Planner& planner, const Node& node);
bool int8_layer(Planner& planner, const Node& node);
bool int8_product(Planner& planner, const Node& node);
bool byte_map(Planner& planner, const Node& node);
bool embedding(Planner& planner, const Node& node);
bool dynamic_quantize(Planner& planner, const Node& node);
bool dynamic_dequantize(Planner& planner, const Node& node);
bool recurrent(Planner& planner, const Node& node);
bool float_layer(Planner& planner, const Node& node);
bool float_conv(Planner& planner, const Node& node);
bool float_matmul(Planner& planner, const Node& node);
bool attention(Planner& planner, const Node& node);
bool quantize_rows(Planner& planner, const Node& node);
bool quantizing_norm(Planner& planner, const Node& node);
bool softmax(Planner& planner, const Node& node);
bool reduce(Planner& planner, const Node& node);
bool normalize(Planner& planner, const Node& node);
bool pool(Planner& planner, const Node& node);
bool pointwise(Planner& planner, const Node& node);
bool elementwise(Planner& planner, const Node& node);
}  // namespace lowerings

/// One to three spatial axes, or none for the rows of a matrix.
kernels::Geometry geometry_of(int64_t batch, std::span<const WindowAxis> axes);

}  // namespace qfuse
