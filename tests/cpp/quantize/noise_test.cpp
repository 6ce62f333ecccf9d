#include "quantize/noise.hpp"

#include <gtest/gtest.h>

#include <limits>
#include <vector>

namespace qfuse {
namespace {

using Floats = std::vector<float>;
constexpr float infinity = std::numeric_limits<float>::infinity();

TEST(SignalToNoise, RemovesEachTensorsMean) {
  SignalToNoise noise;
  noise.add(Floats{990, 1010}, Floats{991, 1011});
  noise.add(Floats{-10, 10}, Floats{-11, 9});
  EXPECT_NEAR(noise.decibels(), 20, 1e-9);
}

TEST(SignalToNoise, RemovesTheMeanOfSingleNumbersAcrossCalls) {
  SignalToNoise noise;
  noise.add(Floats{1000}, Floats{1001});
  EXPECT_NEAR(noise.decibels(), 60, 1e-9);
  noise.add(Floats{1020}, Floats{1021});
  EXPECT_NEAR(noise.decibels(), 20, 1e-9);
}

TEST(SignalToNoise, ComparesOnlyWhereTheReferenceIsFinite) {
  SignalToNoise noise;
  noise.add(Floats{-infinity, std::numeric_limits<float>::quiet_NaN()}, Floats{1, 2});
  EXPECT_EQ(noise.compared(), 0);
  noise.add(Floats{-10, -infinity, 10}, Floats{-9, 5, 11});
  EXPECT_EQ(noise.compared(), 2);
  EXPECT_NEAR(noise.decibels(), 20, 1e-9);
}

TEST(SignalToNoise, AMissingNumberIsInfiniteNoise) {
  for (const Floats& result : {Floats{1, std::numeric_limits<float>::quiet_NaN()}, Floats{1, infinity}, Floats{1}}) {
    SignalToNoise noise;
    noise.add(Floats{1, 2}, result);
    EXPECT_EQ(noise.decibels(), -infinity);
  }
}

}  // namespace
}  // namespace qfuse
