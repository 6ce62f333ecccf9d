#pragma once

#include <vector>

#include "base/real_range.hpp"

namespace qfuse {

/// A value, and how much an error in it counts.
struct Mass {
  double value = 0;
  double weight = 0;
};

/// The range within `whole` that gives the least squared error of rounding to bytes and clipping together.
RealRange least_error_range(const std::vector<Mass>& masses, RealRange whole);

}  // namespace qfuse
