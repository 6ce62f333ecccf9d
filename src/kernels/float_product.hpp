#pragma once

#include "base/cpu.hpp"
#include "base/layout.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// Multiplies two stacks of float matrices, whose leading axes have the same sizes, wherever their elements lie. The
/// buffers point at their first elements, the second as `Buffers::addend`. The output is dense and row-major.
Kernel plan_float_product(const Layout& a, const Layout& b, Isa isa, int threads);

}  // namespace qfuse::kernels
