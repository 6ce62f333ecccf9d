#pragma once

#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// A product with a matrix, for the rows that a RowQuantizer writes. Each sum is multiplied by its row's scale before
/// the epilogue.
std::unique_ptr<Int8Layer> pack_row_layer(const Int8Weights& weights, Epilogue epilogue, Isa isa, PageHeap& heap);

}  // namespace qfuse::kernels
