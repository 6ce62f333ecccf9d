#include "kernels/fixed_point.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace qfuse::kernels {
namespace {

TEST(FixedPoint, IsFoundAgainInTheScalesOfAFile) {
  for (int step = 0; step < 5000; ++step) {
    const double wanted = 0.98 * std::pow(0.9981, step);
    const FixedPoint chosen = FixedPoint::at_least(wanted, 0).value();
    EXPECT_GE(chosen.value(), wanted);
    EXPECT_LT(chosen.value(), wanted * 1.016);
    const float input = 0.001F * static_cast<float>(step + 1);
    const float output = 7.3F / static_cast<float>(step + 3);
    const auto weight = static_cast<float>(chosen.value() * output / input);
    EXPECT_EQ(FixedPoint::of(input * weight / output).value().value(), chosen.value());
  }
}

TEST(FixedPoint, LeavesRoomForTheBias) {
  for (const double bias : {0.0, -300.0, 1e4, 1e6}) {
    const FixedPoint chosen = FixedPoint::at_least(1e-20, bias).value();
    EXPECT_LE(std::ldexp(std::abs(bias) + 256, chosen.shift), 0x1p30);
  }
  EXPECT_FALSE(FixedPoint::at_least(1e-3, 1e9));
}

TEST(FixedPoint, RefusesOtherScales) {
  for (const float scale : {0.0F, -129.0F / 4096, 0.125F, 130.0F / 4096, 129.001F / 4096, 129.0F / 128, 0x81p-23F, NAN})
    EXPECT_FALSE(FixedPoint::of(scale)) << scale;
}

}  // namespace
}  // namespace qfuse::kernels
