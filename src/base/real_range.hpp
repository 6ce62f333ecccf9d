#pragma once

#include <map>
#include <string>

namespace qfuse {

/// The real numbers that a quantized value has to hold.
struct RealRange {
  float min = 0;
  float max = 0;
};

/// By the name of a value.
using NamedRanges = std::map<std::string, RealRange>;

}  // namespace qfuse
