#pragma once

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// Any convolution or matrix product, as a GEMM that reads its windows where they lie.
std::unique_ptr<Int8Layer> pack_direct_conv(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
