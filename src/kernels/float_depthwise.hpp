#pragma once

#include "kernels/float_layer.hpp"

namespace qfuse::kernels {

/// A convolution with one filter for each channel.
std::unique_ptr<FloatLayer> pack_float_depthwise(const FloatWeights& weights, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
