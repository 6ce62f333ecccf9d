#include "kernels/int8_layer_tester.hpp"

namespace qfuse::kernels {
namespace {

using Gemm = Int8LayerTest;
using DirectConv = Int8LayerTest;
using Depthwise = Int8LayerTest;

TEST_P(Gemm, MatchesAtTheEdgesOfTilesAndPanels) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 25}) {
    check(matrix_product(rows, 12, 1));
    for (const int64_t outputs : channel_edges) check(matrix_product(rows, 12, outputs));
  }
}

TEST_P(Gemm, MatchesAtEveryDepth) {
  for (const int64_t inputs : {1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 13, 15, 16, 17, 63, 64, 65, 191, 192, 193, 197, 1025})
    for (const int64_t outputs : {7, 65}) check_each_fill(matrix_product(7, inputs, outputs));
}

TEST_P(Gemm, MatchesHoweverItIsSplit) {
  for (const int64_t rows : {95, 96, 97, 191, 193}) check(matrix_product(rows, 20, 70));
  check(matrix_product(4099, 8, 17));     // More pixels than a task takes.
  check(matrix_product(701, 300, 9));     // More activations than the cache holds.
  check(matrix_product(1, 512, 1000));    // By panels alone.
  check(matrix_product(13, 400, 100));    // Too few panels, so by pixels as well.
  check(matrix_product(101, 1600, 130));  // More weights than the cache holds.
}

TEST_P(Gemm, SaturatesHugeLevels) {
  check_overflowing_levels(matrix_product(9, 16, 37));
  check_largest_folded_levels(matrix_product(9, 256, 37));
}

TEST_P(DirectConv, MatchesOnFirstLayers) {
  for (const int64_t inputs : {1, 2, 3, 4, 5})
    for (const int64_t kernel : {3, 7})
      for (const int64_t stride : {1, 2}) {
        check_each_fill({padded_square(1, 6, 9, kernel, stride), inputs, 19});
        // Without padding, the last quad reads the caller's own buffer to its end.
        const WindowAxis unpadded = with_output({.input = kernel + 4, .kernel = kernel, .stride = stride});
        check({{2, unpadded, unpadded}, inputs, 64});
      }
}

TEST_P(DirectConv, MatchesOnAnyWindow) {
  check_random(120, [](Dice& dice) {
    return Layer{random_geometry(dice), dice.one_of({1, 3, 4, 6, 8, 17}), dice.one_of({1, 5, 16, 35})};
  });
}

TEST_P(DirectConv, MatchesOnStridedAndPaddedPoints) {
  for (const int64_t stride : {1, 2, 3})
    for (const int64_t padding : {0, 2}) {
      const WindowAxis axis = with_output({.input = 8, .stride = stride, .pad_end = padding});
      check({{2, axis, axis}, 10, 21});
    }
}

TEST_P(DirectConv, MatchesInOneDimension) {
  for (const int64_t length : {40, 2500})
    check_random(length < 100 ? 20 : 5, [&](Dice& dice) {
      WindowAxis axis = random_axis(dice);
      axis.input += length;
      return Layer{{.batch = dice.between(1, 2), .x = with_output(axis)}, dice.one_of({1, 3, 8}), 9};
    });
}

TEST_P(DirectConv, MatchesOnVolumes) {
  check_random(24, [](Dice& dice) {
    return Layer{random_volume(dice), dice.one_of({1, 3, 4, 6}), dice.one_of({2, 5, 17}), dice.one_of({1, 1, 3})};
  });
  // Tasks begin and end within planes, so their strips have gaps. Then only the planes are padded, or strided.
  Geometry large = padded_square(2, 21, 19, 3, 1);
  large.z = with_output({.input = 4, .kernel = 3, .pad_begin = 1, .pad_end = 1});
  check({large, 4, 16});
  const WindowAxis points{.input = 5, .output = 5};
  check({{2, points, points, large.z}, 8, 9});
  check({{2, points, points, with_output({.input = 5, .stride = 2})}, 8, 9});
  check({{2, points, points, points}, 8, 9});
}

TEST_P(DirectConv, MatchesInGroups) {
  for (const int64_t inputs : {1, 2, 3, 4, 9})
    for (const int64_t outputs : {1, 2, 3, 4, 8, 15, 16, 17, 32, 33, 70})
      if (inputs * outputs > 1) check({padded_square(1, 3, 4, 3, 1), inputs, outputs, outputs < 8 ? 19 : 3});
  check_random(30, [](Dice& dice) {
    return Layer{random_geometry(dice), dice.between(1, 6), dice.between(2, 9), dice.between(2, 5)};
  });
}

TEST_P(DirectConv, MatchesHoweverItIsSplit) {
  check({padded_square(1, 97, 95, 7, 2), 3, 16});   // Tasks begin and end within rows.
  check({padded_square(5, 9, 11, 3, 1), 16, 24});   // Tasks span images.
  check({padded_square(1, 5, 5, 3, 1), 160, 140});  // By panels, with more weights than the cache holds.
  check({padded_square(2, 15, 15, 3, 2), 8, 8, 12});
}

TEST_P(Depthwise, MatchesAtTheEdgesOfBlocks) {
  for (const int64_t kernel : {3, 5, 7, 4})
    for (const int64_t stride : {1, 2})
      for (const int64_t channels : channel_edges) check(depthwise(padded_square(1, 3, 5, kernel, stride), channels));
}

TEST_P(Depthwise, MatchesOnSquareWindowsWithAnyPadding) {
  for (const int64_t kernel : {1, 2, 3, 5, 7, 9})
    for (const int64_t stride : {1, 2}) {
      check_each_fill(depthwise(padded_square(1, kernel + 1, kernel + 3, kernel, stride), 19));
      check(depthwise(padded_square(3, 1, 1, kernel, stride), 19));
      check_random(8, [&](Dice& dice) {
        const auto axis = [&](int64_t dilation) {
          WindowAxis drawn{.kernel = kernel, .stride = stride, .dilation = dilation};
          drawn.pad_begin = dice.between(0, kernel + 1);
          drawn.pad_end = dice.between(0, kernel + 1);
          drawn.input = std::max<int64_t>(2, drawn.extent() - drawn.pad_begin - drawn.pad_end) + dice.between(0, 4);
          return with_output(drawn);
        };
        return depthwise({1, axis(dice.one_of({1, 1, 2})), axis(1)}, dice.one_of({5, 18, 70}));
      });
    }
}

TEST_P(Depthwise, MatchesOnAnyWindow) {
  check_random(80, [](Dice& dice) { return depthwise(random_geometry(dice), dice.one_of({2, 9, 32, 67})); });
}

TEST_P(Depthwise, MatchesOnVolumes) {
  check_random(16, [](Dice& dice) { return depthwise(random_volume(dice), dice.one_of({2, 9, 35})); });
  // A window of three planes of one row slides like a square one.
  const WindowAxis three = with_output({.input = 5, .kernel = 3, .pad_begin = 1, .pad_end = 1});
  check(depthwise({2, {.input = 4, .output = 4}, three, three}, 19));
  check(depthwise({2, three, three, three}, 19));
}

TEST_P(Depthwise, MatchesOnRowsThatAreCutIntoParts) {
  for (const int64_t kernel : {3, 5, 7, 4})
    for (const int64_t stride : {1, 2}) check(depthwise(padded_square(1, 2, 59 * stride, kernel, stride), 290));
  check(depthwise({.x = with_output({.input = 1500, .kernel = 4, .dilation = 2, .pad_begin = 6})}, 12));
  // Whole parts lie in the padding.
  const WindowAxis far = with_output({.input = 30, .kernel = 3, .pad_begin = 35, .pad_end = 35});
  check(depthwise({1, with_output({.input = 3, .kernel = 3}), far}, 290));
  check(depthwise(padded_square(3, 14, 14, 3, 1), 40));
}

TEST_P(Depthwise, SaturatesHugeLevels) {
  check_overflowing_levels(depthwise(padded_square(1, 3, 4, 3, 1), 37));
  check_largest_folded_levels(depthwise(padded_square(1, 7, 7, 7, 1), 37));
}

INSTANTIATE_FOR_EACH_ISA(Gemm);
INSTANTIATE_FOR_EACH_ISA(DirectConv);
INSTANTIATE_FOR_EACH_ISA(Depthwise);

}  // namespace
}  // namespace qfuse::kernels
