#pragma once

#include "graph/op.hpp"

namespace qfuse {

/// A small file must not fill the memory as it loads. Larger results wait for a plan that needs them.
inline constexpr int64_t max_added_at_load = 1 << 24;

/// The elements of an operator's inferred `outputs`. Empty unless they follow from sizes or constants, and outnumber
/// those of the inputs by at most `max_added`, if that is given.
std::vector<Tensor> constant_outputs(const Op& op, const Operands& in, std::span<const Fact> outputs,
                                     std::optional<int64_t> max_added = max_added_at_load);

/// Infers the outputs, as constants where they can be computed, however large.
std::vector<Fact> infer_and_fold(const Op& op, const Operands& in);

}  // namespace qfuse
