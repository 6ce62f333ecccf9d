#pragma once

#include "ops/movement.hpp"

namespace qfuse::ops {

/// A Concat of constants that a Layer takes for its weights. It is evaluated only for the moment in which they are
/// packed, so a model holds no second copy of them.
struct JoinedWeights {
  static constexpr std::string_view name = "JoinedWeights";
  Concat concat;

  Type infer(const Operands& in) const { return concat.infer(in); }
};

}  // namespace qfuse::ops
