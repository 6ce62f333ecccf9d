#pragma once

#include "base/strided.hpp"

namespace qfuse::kernels {

/// For two stacks of matrices whose leading axes have the same sizes: the index of each product, and where its two
/// matrices start.
inline StridedLoop<3> loop_over_products(const Layout& a, const Layout& b) {
  const auto stack_of = [](const Layout& matrices) {
    return Layout{{matrices.shape.begin(), matrices.shape.end() - 2},
                  {matrices.strides.begin(), matrices.strides.end() - 2}};
  };
  return StridedLoop<3>({Layout::dense(stack_of(a).shape), stack_of(a), stack_of(b)});
}

}  // namespace qfuse::kernels
