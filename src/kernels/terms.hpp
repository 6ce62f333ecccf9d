#pragma once

#include <array>

#include "base/cpu.hpp"
#include "base/formula.hpp"

namespace qfuse::kernels {

/// The arithmetic of formulas, on dense runs. The floats and the results have room for whole vectors.
struct TermKernels {
  /// The result may take the place of an operand.
  void (*compute)(const Term& term, const std::array<const float*, 3>& operands, float* to, int64_t count);
  void (*to_floats)(DType dtype, const void* from, float* to, int64_t count);
  /// To booleans or 16-bit floats.
  void (*from_floats)(DType dtype, const float* from, void* to, int64_t count);
};

TermKernels term_kernels_for(Isa isa);

}  // namespace qfuse::kernels
