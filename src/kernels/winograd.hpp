#pragma once

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// Whether the layer is one that Winograd's form takes, and would be faster in. It goes by sizes alone.
bool winograd_pays(const Geometry& geometry, int64_t inputs, int64_t outputs, Isa isa, int threads);

/// For an ungrouped 3×3 convolution without strides or dilations. It gives the bytes that the direct form gives.
/// Null for weights with zero points, or whose sums could be too large for that.
std::unique_ptr<Int8Layer> pack_winograd(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
