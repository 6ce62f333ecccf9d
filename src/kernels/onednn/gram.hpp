#pragma once

#include <cstdint>

namespace qfuse::kernels {

/// Adds the products of each two columns of a dense matrix to `gram`, which is `columns` square. On the calling thread.
void add_gram_matrix(const float* matrix, int64_t rows, int64_t columns, float* gram);

}  // namespace qfuse::kernels
