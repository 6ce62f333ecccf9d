#include "kernels/winograd.hpp"

#include "kernels/int8_layer_tester.hpp"

namespace qfuse::kernels {
namespace {

class Winograd : public Int8LayerTest {
 protected:
  std::unique_ptr<Int8Layer> pack(const Int8Weights& weights, const Epilogue& epilogue) override {
    return pack_winograd(weights, epilogue, GetParam(), heap_);
  }
};

WindowAxis three_taps(Dice& dice) {
  return with_output({.input = dice.between(3, 13),
                      .kernel = 3,
                      .pad_begin = dice.one_of({0, 1, 1, 4}),
                      .pad_end = dice.one_of({0, 1, 1, 5})});
}

TEST_P(Winograd, MatchesOnAnyPaddingAndChannels) {
  check_random(30, [](Dice& dice) {
    return Layer{{dice.one_of({1, 1, 3}), three_taps(dice), three_taps(dice)},
                 dice.one_of({1, 2, 7, 16, 17, 33, 64, 65}),
                 dice.one_of({1, 7, 8, 16, 17, 32, 41})};
  });
}

TEST_P(Winograd, MatchesOverSeveralBlocksAndChunks) {
  check({padded_square(2, 37, 30, 3, 1), 5, 19});
  check({padded_square(1, 2, 410, 3, 1), 6, 9});
  check({padded_square(1, 7, 7, 3, 1), 195, 70}, Fill::random);
  Geometry planes = padded_square(2, 5, 6, 3, 1);
  planes.z = with_output({.input = 4, .stride = 2, .pad_begin = 1});
  check({planes, 9, 9});
}

TEST_P(Winograd, IsExactUpToItsLimitAndDeclinesBeyond) {
  // 114 * 9 * 128 * 255 is just under 2^25.
  check({padded_square(1, 9, 9, 3, 1), 114, 12}, Fill::extremes);
  const std::vector<int8_t> lowest(size_t{115} * 9, -128);
  EXPECT_EQ(pack({lowest, 1, 115, 3, 3}, {.dtype = DType::i32}), nullptr);
}

TEST_P(Winograd, SaturatesHugeLevels) { check_overflowing_levels({padded_square(1, 5, 6, 3, 1), 8, 21}); }

TEST_P(Winograd, PaysOnlyOnDenseUnstridedLayers) {
  EXPECT_TRUE(winograd_pays(padded_square(1, 28, 28, 3, 1), 128, 128, GetParam(), 2));
  EXPECT_FALSE(winograd_pays(padded_square(1, 28, 28, 3, 2), 128, 128, GetParam(), 2));
  EXPECT_FALSE(winograd_pays(padded_square(1, 28, 28, 5, 1), 128, 128, GetParam(), 2));
  EXPECT_FALSE(winograd_pays(padded_square(1, 1, 1, 3, 1), 128, 128, GetParam(), 2));
}

INSTANTIATE_FOR_EACH_ISA(Winograd);

}  // namespace
}  // namespace qfuse::kernels
