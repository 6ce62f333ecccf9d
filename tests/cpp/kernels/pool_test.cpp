#include "kernels/pool.hpp"

#include <limits>
#include <utility>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

Matrix reference_maxima(const Geometry& geometry, const Matrix& input) {
  Matrix maxima{input.dtype, geometry.output_pixels(), input.channels};
  std::ranges::fill(maxima.values, input.dtype == DType::u8 ? 0 : -std::numeric_limits<double>::infinity());
  for (int64_t pixel = 0; pixel < maxima.rows; ++pixel)
    for (const Tap& tap : taps_of(geometry, pixel))
      for (int64_t channel = 0; tap.pixel && channel < input.channels; ++channel)
        maxima.at(pixel, channel) = std::max(maxima.at(pixel, channel), input.at(*tap.pixel, channel));
  return maxima;
}

Matrix reference_means(const Geometry& geometry, const Matrix& input, Quantization meaning, bool counts_padding) {
  Matrix means{DType::f32, geometry.output_pixels(), input.channels};
  for (int64_t pixel = 0; pixel < means.rows; ++pixel) {
    std::vector<Tap> taps = taps_of(geometry, pixel);
    const size_t padded = taps.size();
    std::erase_if(taps, [](const Tap& tap) { return !tap.pixel; });
    const auto divisor = static_cast<float>(std::max<size_t>(1, counts_padding ? padded : taps.size()));
    for (int64_t channel = 0; channel < input.channels; ++channel) {
      const auto plus = [&](double a, double b) {
        return input.dtype == DType::f32 ? static_cast<float>(a + b) : a + b;
      };
      double sum = 0;
      double run = 0;
      for (int64_t count = 0; const Tap& tap : taps) {
        run = plus(run, input.at(*tap.pixel, channel) - meaning.zero_point);
        if (++count % pixels_per_run == 0 && geometry.y.input == 1) sum = plus(sum, std::exchange(run, 0));
      }
      sum = plus(sum, run);
      means.at(pixel, channel) = static_cast<float>(sum) * (meaning.scale / divisor);
    }
  }
  return means;
}

Geometry global(int64_t batch, int64_t pixels) { return {.batch = batch, .x = {.input = pixels, .kernel = pixels}}; }

class Pool : public KernelTest {
 protected:
  void expect_pools(Dice& dice, const Pooling& pooling) {
    const auto& [geometry, channels, dtype] = pooling;
    SCOPED_TRACE(std::format("{} channels of {}, {}", channels, dtype, describe(geometry)));
    const auto draw_input = [&](Fill fill) {
      return random_matrix(dice, dtype, geometry.input_pixels(), channels, fill);
    };
    expect_maxima(dice, pooling, draw_input(Fill::random));
    for (const bool counts_padding : {false, true})
      expect_means(dice, pooling, draw_input(random_fill(dice)), counts_padding);
  }

  void check(const Geometry& geometry, int64_t channels) {
    for (const DType dtype : {DType::u8, DType::f32})
      run_case([&](Dice& dice) { expect_pools(dice, {geometry, channels, dtype}); });
  }

 private:
  void expect_maxima(Dice& dice, const Pooling& pooling, const Matrix& input) {
    SCOPED_TRACE("maximum");
    expect_output(dice, [&](int64_t, int threads) { return plan_max_pool(pooling, GetParam(), threads); },
                  {input, {}, {reference_maxima(pooling.geometry, input)}});
  }

  void expect_means(Dice& dice, const Pooling& pooling, const Matrix& input, bool counts_padding) {
    const Quantization meaning = pooling.dtype == DType::u8 ? random_quantization(dice) : Quantization{};
    const Matrix means = reference_means(pooling.geometry, input, meaning, counts_padding);
    Epilogue epilogue = random_epilogue(dice, false);
    if (dice.one_in(2)) epilogue = scaled_for(dice, means, epilogue);
    SCOPED_TRACE(std::format("average, padding counts: {}, {}", counts_padding, describe(epilogue)));
    expect_output(dice,
                  [&](int64_t, int threads) {
                    return plan_average_pool(pooling, counts_padding, meaning, epilogue, GetParam(), threads);
                  },
                  {input, {}, reference_epilogue(epilogue, means, {})});
  }
};

TEST_P(Pool, MatchesAtTheEdgesOfVectors) {
  for (const int64_t width : {2, 4, 8, 16, 32, 48, 64, 128, 192})
    for (const int64_t channels : {width - 1, width, width + 1}) check(padded_square(1, 4, 5, 3, 2), channels);
}

TEST_P(Pool, MatchesOnAnyWindow) {
  for (const bool rounds_up : {false, true})
    for (int index = 0; index < 60; ++index)
      run_case([&](Dice& dice) {
        expect_pools(dice, {{dice.between(1, 2), random_axis(dice, rounds_up), random_axis(dice, rounds_up)},
                            dice.one_of({3, 16, 37}),
                            dice.one_of({DType::u8, DType::f32})});
      });
}

TEST_P(Pool, MatchesOnVolumes) {
  for (const bool rounds_up : {false, true})
    for (int index = 0; index < 12; ++index)
      run_case([&](Dice& dice) {
        expect_pools(dice,
                     {random_volume(dice, rounds_up), dice.one_of({3, 37}), dice.one_of({DType::u8, DType::f32})});
      });
}

TEST_P(Pool, MatchesOnWholeImages) {
  for (const int64_t channels : {5, 255, 256, 257, 1100})
    for (const int64_t pixels : {1, 49}) check(global(2, pixels), channels);
  check(global(2, 1000), 43);  // Its sums pass 16 bits.
}

TEST_P(Pool, MatchesOnLargeWindows) {
  for (const int64_t kernel : {5, 13}) check(padded_square(2, 9, 11, kernel, 1), 35);
  const WindowAxis dilated = with_output({.input = 20, .kernel = 7, .dilation = 2, .pad_begin = 14, .pad_end = 3});
  check({1, dilated, dilated}, 5);
}

TEST_P(Pool, MatchesHoweverItIsSplit) {
  check(padded_square(2, 27, 29, 3, 2), 40);
  check(padded_square(1, 3, 9, 3, 1), 530);
}

TEST(AveragePool, RefusesAWindowThatOverflowsItsSum) {
  EXPECT_THROW(plan_average_pool({global(1, 9'000'000), 1, DType::u8}, false, {}, {}, Isa::baseline, 1), Error);
}

INSTANTIATE_FOR_EACH_ISA(Pool);

}  // namespace
}  // namespace qfuse::kernels
