#include "quantize/histogram.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace qfuse {
namespace {

std::vector<float> ramp(float low, float high, int count = 4096) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = std::lerp(low, high, static_cast<float>(i) / static_cast<float>(count - 1));
  return values;
}

Quantization quantization_of(const std::vector<std::vector<float>>& samples) {
  Histogram histogram;
  for (const std::vector<float>& sample : samples) histogram.add(sample);
  return histogram.best_quantization();
}

TEST(Histogram, KeepsTheWholeOfAnEvenRangeOfAnySize) {
  for (const float size : {1e-12F, 1.0F, 1e30F}) {
    const Quantization chosen = quantization_of({ramp(-size, 4 * size)});
    EXPECT_NEAR(chosen.scale / size, 5.0 / 255, 0.05 * 5 / 255);
    EXPECT_NEAR(chosen.zero_point, 51, 3);
  }
}

TEST(Histogram, HasZeroInItsRange) {
  EXPECT_EQ(quantization_of({ramp(5, 6)}).zero_point, 0);
  EXPECT_EQ(quantization_of({ramp(-6, -5)}).zero_point, 255);
}

TEST(Histogram, GivesZerosAUsableScale) {
  EXPECT_EQ(quantization_of({}), Quantization{});
  EXPECT_EQ(quantization_of({{0.0F, -0.0F, 1e-40F}}), Quantization{});
}

TEST(Histogram, ClipsARareOutlierButNotACommonOne) {
  const std::vector<float> bulk = ramp(0, 1, 1 << 22);
  EXPECT_LT(quantization_of({bulk, {10}}).scale * 255, 3);
  EXPECT_GT(quantization_of({bulk, ramp(10, 10)}).scale * 255, 9);
}

TEST(Histogram, IgnoresTheOrderOfTheSamples) {
  const std::vector<float> small = ramp(-1e-3F, 1e-3F);
  const std::vector<float> medium = ramp(-2, 1, 1 << 20);
  EXPECT_EQ(quantization_of({small, medium, {7}}), quantization_of({{7}, medium, small}));
}

TEST(Histogram, TellsItsChannelsApart) {
  Histogram histogram(3);
  histogram.add(std::vector<float>{8, 0, -1, 4, 0, 0});
  EXPECT_EQ(histogram.magnitudes(), (std::vector<float>{8, 0, 1}));
  EXPECT_EQ(histogram.active_count(0), 2);
  EXPECT_EQ(histogram.active_count(1), 0);
  EXPECT_EQ(histogram.active_count(2), 1);
  EXPECT_NEAR(histogram.best_quantization(std::vector<float>{1, 1, 0.125F}).zero_point, 128, 1);
}

}  // namespace
}  // namespace qfuse
