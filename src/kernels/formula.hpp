#pragma once

#include <functional>
#include <span>

#include "base/cpu.hpp"
#include "base/formula.hpp"
#include "base/layout.hpp"

namespace qfuse::kernels {

/// How an operand lies, under the output's shape.
struct FormulaInput {
  DType dtype = DType::f32;
  Layout layout;
};

/// It takes the starts of the buffers: the layouts' offsets are added here.
using FormulaKernel = std::function<void(const std::byte* const* inputs, std::byte* output)>;

/// One pass over the output, in tiles that stay in the first cache. The operands may have any strides.
FormulaKernel plan_formula(const Formula& formula, std::span<const FormulaInput> inputs, const Layout& output, Isa isa,
                           int threads);

}  // namespace qfuse::kernels
