#pragma once

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// A convolution in which each output channel reads only its own input channel.
std::unique_ptr<Int8Layer> pack_depthwise(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
