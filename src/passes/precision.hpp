#pragma once

#include <string>
#include <vector>

#include "base/dtype.hpp"

namespace qfuse {

/// What float convolutions and matrix products multiply. They always sum in float32.
struct Precision {
  /// f32 or bf16.
  DType dtype = DType::f32;
  /// Names or shell-style patterns of nodes whose step stays f32. One that matches no node is an error.
  std::vector<std::string> keep_float{};
};

}  // namespace qfuse
