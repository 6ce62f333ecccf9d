#pragma once

namespace qfuse::kernels {

/// Measures the 8-bit multiply-adds per second of a loop of nothing but the active instruction set's dot product.
double measure_peak(int threads);

}  // namespace qfuse::kernels
