#pragma once

#include "kernels/float_layer.hpp"

namespace qfuse::kernels {

/// A convolution whose filters each read one channel.
std::unique_ptr<FloatLayer> pack_float_depthwise(const FloatWeights& weights, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
