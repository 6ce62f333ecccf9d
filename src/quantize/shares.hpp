#pragma once

#include "quantize/layers.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {

/// Fills in how the multiply-adds divide between INT8 and the layers that stay float: as they do in the plan for
/// `result.sample`, or, without one, for a usual size.
void count_multiply_adds(std::span<const Multiplication> layers, int threads, Quantized& result);

}  // namespace qfuse
