#pragma once

#include <cstdint>
#include <optional>

namespace qfuse::kernels {

/// A scale of multiplier / 2^shift, with an odd multiplier from 129 to 255 and a shift from 8 to 22. Sums are rescaled
/// by it in integers, exactly, with half the instructions and a third of the delay that floats take. A weight scale
/// has to grow by less than 1.6% to give one, so our quantizer arranges for it.
struct FixedPoint {
  int32_t multiplier = 0;
  int32_t shift = 0;

  /// If `scale` is one, give or take the float roundings of the products that it was made from.
  static std::optional<FixedPoint> of(float scale);
  /// The smallest one from `scale` up that leaves room in 32 bits for a bias of this many levels.
  static std::optional<FixedPoint> at_least(double scale, double bias);

  double value() const;
};

}  // namespace qfuse::kernels
