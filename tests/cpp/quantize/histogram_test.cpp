#include "quantize/histogram.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "quantize/entropy.hpp"

namespace qfuse {
namespace {

std::vector<float> ramp(float low, float high, int count = 4096) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = std::lerp(low, high, static_cast<float>(i) / static_cast<float>(count - 1));
  return values;
}

std::pair<float, float> range_of(const std::vector<std::vector<float>>& samples) {
  Histogram histogram;
  for (const std::vector<float>& sample : samples) histogram.add(sample);
  const auto [min, max] = histogram.least_error_range();
  return {min, max};
}

float limit_of(const std::vector<std::vector<float>>& samples, int64_t levels = 128) {
  EvenHistogram histogram;
  for (const std::vector<float>& sample : samples) histogram.add(sample);
  return histogram.least_divergent_limit(levels);
}

TEST(Histogram, KeepsTheWholeOfAnEvenRangeOfAnySize) {
  for (const float size : {1e-12F, 1.0F, 1e30F}) {
    const auto [min, max] = range_of({ramp(-size, 4 * size)});
    EXPECT_NEAR(min / size, -1, 0.05);
    EXPECT_NEAR(max / size, 4, 0.2);
  }
}

TEST(Histogram, HasZeroInItsRange) {
  EXPECT_EQ(range_of({ramp(5, 6)}).first, 0);
  EXPECT_EQ(range_of({ramp(-6, -5)}).second, 0);
  EXPECT_EQ(range_of({}), std::pair(0.0F, 0.0F));
}

TEST(Histogram, ClipsARareOutlierButNotACommonOne) {
  const std::vector<float> bulk = ramp(0, 1, 1 << 22);
  EXPECT_LT(range_of({bulk, bulk, bulk, bulk, {10}}).second, 3);
  EXPECT_GT(range_of({bulk, ramp(10, 10)}).second, 9);
}

TEST(Histogram, LeavesRoomAboveUnevenPeaksButNotAboveABound) {
  EXPECT_GT(range_of({ramp(0, 1, 50), ramp(0, 2, 50), ramp(0, 6, 50)}).second, 6.5);
  EXPECT_EQ(range_of({ramp(0, 1, 50), {6}, {6}}).second, 6);
}

TEST(Histogram, IgnoresTheOrderOfTheSamples) {
  const std::vector<float> small = ramp(-1e-3F, 1e-3F);
  const std::vector<float> medium = ramp(-2, 1, 1 << 20);
  EXPECT_EQ(range_of({small, medium, {7}}), range_of({{7}, medium, small}));
  EXPECT_EQ(limit_of({{0}, small, medium, {7}}), limit_of({{7}, medium, small, {0}}));
}

TEST(Histogram, FindsPercentilesBesideAHugeOutlier) {
  Histogram histogram(1, Histogram::fine);
  histogram.add(ramp(-100, 900, 100'000));
  histogram.add(std::vector{1e5F});
  EXPECT_NEAR(histogram.percentile_range(99).min, -90, 0.2);
  EXPECT_NEAR(histogram.percentile_range(99).max, 890, 2);
  EXPECT_EQ(histogram.percentile_range(100).max, 1e5F);
}

TEST(EvenHistogram, KeepsMassThatIsAllAtTheTop) { EXPECT_NEAR(limit_of({ramp(3, 3)}, 5), 3, 1e-3); }

TEST(EvenHistogram, KeepsTheWholeOfAnEvenRangeOfAnySize) {
  for (const float size : {1e-12F, 1.0F, 1e30F}) EXPECT_NEAR(limit_of({ramp(-size, size, 1 << 20)}) / size, 1, 0.01);
}

TEST(EvenHistogram, KeepsBothOfTwoValues) { EXPECT_GE(limit_of({ramp(1, 1), ramp(2, 2)}), 2); }

TEST(EvenHistogram, HasNoLimitForZeros) { EXPECT_EQ(limit_of({{0, 0}}), 0); }

TEST(Histogram, TellsItsChannelsApart) {
  Histogram histogram(3);
  histogram.add(std::vector<float>{8, 0, -1, 4, 0, 0});
  EXPECT_EQ(histogram.magnitudes(), (std::vector<float>{8, 0, 1}));
  EXPECT_EQ(histogram.summary_of(0).active_count, 2);
  EXPECT_EQ(histogram.summary_of(1).active_count, 0);
  EXPECT_EQ(histogram.summary_of(2).active_count, 1);
  EXPECT_NEAR(histogram.least_error_range(std::vector<float>{1, 1, 0.125F}).min, -8, 0.1);
}

}  // namespace
}  // namespace qfuse
