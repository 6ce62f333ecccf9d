#include "kernels/quad_pairing.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/random_cases.hpp"

namespace qfuse::kernels {
namespace {

QuadList numbered(int64_t channels, std::vector<int8_t> weights) {
  std::vector<int32_t> sources(weights.size() / (channels * 4));
  std::iota(sources.begin(), sources.end(), 0);
  return {channels, std::move(weights), std::move(sources)};
}

/// What each activation is multiplied by in all: [source][channel][4].
std::vector<int> total_weights(const QuadList& quads, int64_t sources) {
  const int64_t bytes = quads.channels * 4;
  std::vector<int> totals(sources * bytes);
  for (int64_t index = 0; index < std::ssize(quads.weights); ++index)
    totals.at(quads.sources.at(index / bytes) * bytes + index % bytes) += quads.weights[index];
  return totals;
}

/// The most that the weights of one sign add up to in any 16-bit sum.
int heaviest_sum(const QuadList& paired) {
  const int64_t bytes = paired.channels * 4;
  int heaviest = 0;
  for (int64_t pair = 0; pair < std::ssize(paired.weights); pair += 2 * bytes)
    for (int64_t first = pair; first < pair + bytes; first += 2)
      for (const int sign : {1, -1}) {
        int sum = 0;
        for (const int64_t offset : {int64_t{0}, int64_t{1}, bytes, bytes + 1})
          sum += std::max(0, sign * paired.weights.at(first + offset));
        heaviest = std::max(heaviest, sum);
      }
  return heaviest;
}

TEST(QuadPairing, KeepsTheProductsAndBoundsEverySum) {
  Dice dice(1);
  for (const int64_t channels : {4, 8, 16, 24, 32})
    for (const int64_t count : {1, 2, 3, 47, 48, 49, 50, 200})
      for (const Fill fill : {Fill::random, Fill::extremes, Fill::small_weights}) {
        SCOPED_TRACE(std::format("{} quads of {} channels, fill {}", count, channels, static_cast<int>(fill)));
        const QuadList quads = numbered(channels, random_weights(dice, count * channels, 4, fill));
        const QuadList paired = pair_quads(quads);
        ASSERT_EQ(paired.channels, channels);
        ASSERT_EQ(paired.sources.size() % 2, 0);
        ASSERT_EQ(paired.weights.size(), paired.sources.size() * channels * 4);
        ASSERT_EQ(total_weights(paired, count), total_weights(quads, count));
        ASSERT_LE(heaviest_sum(paired), max_weight_sum);
      }
}

TEST(QuadPairing, AddsNothingToWeightsWithHeadroom) {
  for (const int sign : {1, -1}) {
    std::vector<int8_t> weights(100 * 16 * 4, static_cast<int8_t>(sign * max_weight_sum / 4));
    EXPECT_EQ(pair_quads(numbered(16, weights)).sources.size(), 100);
  }
}

TEST(QuadPairing, KeepsApartQuadsThatAreOneTooHeavy) {
  for (const int sign : {1, -1}) {
    std::vector<int8_t> weights(2 * 16 * 4, static_cast<int8_t>(sign * max_weight_sum / 4));
    weights.back() = static_cast<int8_t>(weights.back() + sign);
    EXPECT_LE(heaviest_sum(pair_quads(numbered(16, weights))), max_weight_sum);
  }
}

}  // namespace
}  // namespace qfuse::kernels
