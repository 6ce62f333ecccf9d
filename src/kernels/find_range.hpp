#pragma once

#include <span>

#include "base/cpu.hpp"
#include "base/real_range.hpp"

namespace qfuse::kernels {

/// The smallest range that holds zero and all the values but NaN.
RealRange find_range(std::span<const float> values, Isa isa, int threads);

}  // namespace qfuse::kernels
