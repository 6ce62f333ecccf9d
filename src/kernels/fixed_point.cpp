#include "kernels/fixed_point.hpp"

#include <algorithm>
#include <cmath>

namespace qfuse::kernels {
namespace {

constexpr int multiplier_bits = 8;
// A coarser result would often land on a tie, which integers round up and floats to even.
constexpr int min_shift = 8;
constexpr int max_shift = 22;
constexpr double float_roundings = 0x1p-21;

int shift_for(double scale) { return multiplier_bits - 1 - std::ilogb(scale); }

}  // namespace

std::optional<FixedPoint> FixedPoint::of(float scale) {
  if (!std::isnormal(scale) || scale < 0) return std::nullopt;
  const int shift = shift_for(scale);
  const FixedPoint nearest{static_cast<int32_t>(std::lround(std::ldexp(scale, shift))), shift};
  const bool fits = nearest.multiplier % 2 == 1 && shift >= min_shift && shift <= max_shift;
  return fits && std::abs(nearest.value() - scale) <= scale * float_roundings ? std::optional(nearest) : std::nullopt;
}

std::optional<FixedPoint> FixedPoint::at_least(double scale, double bias) {
  // The bias and the zero point, shifted, stay below 2^30. Weights this coarse still add far less noise than the
  // rounding of the output does.
  scale = std::max(scale, (std::abs(bias) + 256) * 0x1p-22);
  if (!(scale < 0.99)) return std::nullopt;
  const int shift = shift_for(scale);
  const int32_t multiplier = static_cast<int32_t>(std::ceil(std::ldexp(scale, shift))) | 1;
  return multiplier < 1 << multiplier_bits ? FixedPoint{multiplier, shift} : FixedPoint{129, shift - 1};
}

double FixedPoint::value() const { return std::ldexp(multiplier, -shift); }

}  // namespace qfuse::kernels
