#pragma once

#include "kernels/float_layer.hpp"

namespace qfuse::kernels {

/// The neighbouring elements of a window that the narrow form cuts into vectors: a pixel's, or a whole row's.
inline int64_t narrow_run(const FilterShape& shape, int64_t lanes) {
  return shape.inputs() * (shape.undilated && shape.inputs() % lanes != 0 ? shape.width : 1);
}

/// Any convolution or matrix product, as a GEMM that reads its windows where they lie. The narrow form needs one group,
/// and a run of at least a vector.
std::unique_ptr<FloatLayer> pack_float_conv(const FloatWeights& weights, FloatForm form, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
