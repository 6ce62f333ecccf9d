#pragma once

#include "kernels/float_layer.hpp"

namespace qfuse::kernels {

/// A 3×3 convolution of one group, with no stride or dilation, by Winograd's minimal filtering. A tile's `side` is 2
/// or 4, which leaves 4 or 2.25 multiplications of each 9.
std::unique_ptr<FloatLayer> pack_float_winograd(const FloatWeights& weights, int side, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
