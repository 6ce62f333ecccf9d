#include "quantize/streams.hpp"

#include <gtest/gtest.h>

#include <numeric>

namespace qfuse {
namespace {

int64_t number_of(const Sample& sample) { return sample[0].elements<int64_t>()[0]; }

/// Numbered samples, and the most of them that were ever alive at once.
struct Source {
  int64_t count = 0;
  int64_t given = 0;
  int64_t most_alive = 0;
  std::shared_ptr<int> token = std::make_shared<int>();

  SampleStream stream() {
    return {[this]() -> std::optional<Sample> {
      if (given == count) return std::nullopt;
      const auto owner = std::make_shared<std::pair<int64_t, std::shared_ptr<int>>>(given++, token);
      most_alive = std::max<int64_t>(most_alive, token.use_count() - 1);
      return Sample{Tensor(DType::i64, {}, {owner, reinterpret_cast<std::byte*>(&owner->first)})};
    }};
  }
};

TEST(HoldBack, UsesEachSampleForExactlyOnePurpose) {
  for (const auto& [count, expected] : {std::pair{0, 0}, {1, 0}, {2, 1}, {8, 3}, {33, 11}, {95, 32}, {1000, 32}}) {
    Source source{count};
    std::vector<int64_t> used;
    const std::vector<Sample> held =
        hold_back(source.stream(), [&](const Sample& sample) { used.push_back(number_of(sample)); });
    EXPECT_EQ(std::ssize(held), expected);
    for (const Sample& sample : held) used.push_back(number_of(sample));
    std::ranges::sort(used);
    std::vector<int64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(used, all);
  }
}

TEST(HoldBack, KeepsFewSamplesAlive) {
  Source source{1000};
  hold_back(source.stream(), [](const Sample&) {});
  EXPECT_EQ(source.most_alive, 33);
}

TEST(HoldBack, DrawsFromBothHalvesOfTheStream) {
  for (const int64_t count : {30, 60, 1000}) {
    Source source{count};
    const std::vector<Sample> held = hold_back(source.stream(), [](const Sample&) {});
    const int64_t early =
        std::ranges::count_if(held, [&](const Sample& sample) { return number_of(sample) < count / 2; });
    EXPECT_GE(5 * std::min(early, std::ssize(held) - early), std::ssize(held));
  }
}

}  // namespace
}  // namespace qfuse
