#include "kernels/int8_layer.hpp"

#include <bit>
#include <cmath>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

struct Layer {
  Geometry geometry;
  int64_t inputs_per_group = 1;
  int64_t outputs_per_group = 1;
  int64_t groups = 1;

  int64_t outputs() const { return outputs_per_group * groups; }
  int64_t taps() const { return geometry.taps(); }
  bool is_depthwise() const { return groups > 1 && inputs_per_group == 1 && outputs_per_group == 1; }
};

/// A layer with its data, and the sums that it must give.
struct Problem {
  Problem(Dice& dice, const Layer& shape, Fill fill)
      : layer(shape),
        zero_point(random_zero_point(dice)),
        input(
            random_matrix(dice, DType::u8, layer.geometry.input_pixels(), layer.inputs_per_group * layer.groups, fill)),
        weights(random_weights(dice, layer.outputs(), layer.inputs_per_group * layer.taps(), fill)),
        sums{DType::i32, layer.geometry.output_pixels(), layer.outputs()} {
    for (int64_t pixel = 0; pixel < sums.rows; ++pixel)
      for (const Tap& tap : taps_of(layer.geometry, pixel))
        if (tap.pixel)
          for (int64_t output = 0; output < sums.channels; ++output) sums.at(pixel, output) += product(tap, output);
  }

  int32_t product(const Tap& tap, int64_t output) const {
    const int64_t count = layer.inputs_per_group;
    const int64_t first = output / layer.outputs_per_group * count;
    int32_t sum = 0;
    for (int64_t channel = 0; channel < count; ++channel)
      sum += (static_cast<int32_t>(input.at(*tap.pixel, first + channel)) - zero_point) *
             weights[(output * count + channel) * layer.taps() + tap.index];
    return sum;
  }

  int64_t largest_sum(int64_t output) const {
    int64_t low = 0;
    int64_t high = 0;
    const int64_t depth = layer.inputs_per_group * layer.taps();
    for (const int8_t weight : std::span(weights).subspan(output * depth, depth)) {
      low += std::min(-zero_point * weight, (255 - zero_point) * weight);
      high += std::max(-zero_point * weight, (255 - zero_point) * weight);
    }
    return std::max(-low, high);
  }

  Int8Weights constants() const {
    return {.values = weights,
            .outputs = layer.outputs(),
            .inputs_per_group = layer.inputs_per_group,
            .height = layer.geometry.z.kernel * layer.geometry.y.kernel,
            .width = layer.geometry.x.kernel,
            .groups = layer.groups,
            .undilated = layer.geometry.x.dilation == 1,
            .zero_point = zero_point};
  }

  Layer layer;
  int32_t zero_point;
  Matrix input;
  std::vector<int8_t> weights;
  Matrix sums;
};

Layer matrix_product(int64_t rows, int64_t inputs, int64_t outputs) { return {{.batch = rows}, inputs, outputs}; }

Layer depthwise(const Geometry& geometry, int64_t channels) { return {.geometry = geometry, .groups = channels}; }

Geometry random_geometry(Dice& dice) { return {dice.one_of({1, 1, 2, 3}), random_axis(dice), random_axis(dice)}; }

/// Around the vectors of 4, 8 and 16 channels, and the panels and blocks of up to four vectors.
constexpr auto channel_edges =
    std::to_array<int64_t>({2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129});

class Int8LayerTest : public KernelTest {
 protected:
  void expect_epilogue(Dice& dice, const Problem& problem, const Epilogue& epilogue) {
    SCOPED_TRACE(describe(epilogue));
    const Matrix addend = random_addend(dice, epilogue, problem.sums);
    std::optional<Expected> expected;
    // The depthwise kernel has no folded form with an addend.
    if (!problem.layer.is_depthwise() || !epilogue.has_addend())
      expected = reference_requantizer(epilogue, problem.sums, addend);
    if (!expected) expected = reference_epilogue(epilogue, problem.sums, addend);
    expect_bytes(dice, problem, epilogue, addend, *expected);
  }

  /// Scales of m / 2^k, against 64-bit integers. Sums that could overflow 32 bits must take the float form.
  void expect_fixed_point(Dice& dice, const Problem& problem) {
    Epilogue epilogue{.dtype = DType::u8, .output = {0.25F, random_zero_point(dice)}};
    Matrix bytes{DType::u8, problem.sums.rows, problem.sums.channels};
    bool fits = true;
    for (int64_t channel = 0; channel < bytes.channels; ++channel) {
      const int64_t multiplier = dice.between(64, 127) * 2 + 1;
      const auto largest = static_cast<int64_t>(std::abs(problem.sums.at(dice.between(0, bytes.rows - 1), channel)));
      const int shift = std::clamp(static_cast<int>(std::bit_width(static_cast<uint64_t>(largest))) + 1, 8, 22);
      const int64_t sixteenths = dice.between(-1000, 1000);
      epilogue.scale.push_back(std::ldexp(static_cast<float>(multiplier), -shift - 2));
      epilogue.bias.push_back(static_cast<float>(sixteenths) / 64);
      const int64_t constant = (sixteenths + 16 * epilogue.output.zero_point + 8) << (shift - 4);
      fits = fits && std::abs(constant) + problem.largest_sum(channel) * multiplier < int64_t{1} << 31;
      for (int64_t row = 0; row < bytes.rows; ++row)
        bytes.at(row, channel) = static_cast<double>(std::clamp<int64_t>(
            (static_cast<int64_t>(problem.sums.at(row, channel)) * multiplier + constant) >> shift, 0, 255));
    }
    if (!fits) return expect_epilogue(dice, problem, epilogue);
    SCOPED_TRACE(describe(epilogue));
    expect_bytes(dice, problem, epilogue, random_addend(dice, epilogue, problem.sums), {bytes});
  }

  void expect_bytes(Dice& dice, const Problem& problem, const Epilogue& epilogue, const Matrix& addend,
                    const Expected& expected) {
    const auto packed = pack_int8_layer(problem.constants(), epilogue, GetParam(), heap_);
    expect_output(dice,
                  [&](int64_t stride, int threads) { return packed->plan(problem.layer.geometry, stride, threads); },
                  {problem.input, addend, expected});
  }

  /// The weights are packed without a zero point, and the run brings one, with a scale.
  void expect_range_of_the_run(Dice& dice, const Problem& problem) {
    const Quantization meaning{dice.real(0.01F, 3), problem.zero_point};
    Matrix scaled{DType::f32, problem.sums.rows, problem.sums.channels};
    std::ranges::transform(problem.sums.values, scaled.values.begin(),
                           [&](double sum) { return static_cast<float>(sum) * meaning.scale; });
    const Epilogue epilogue =
        scaled_for(dice, scaled, dice.one_in(2) ? foldable_epilogue(dice, false) : random_epilogue(dice, true));
    SCOPED_TRACE(std::format("the run's range, {}", describe(epilogue)));
    const Matrix addend = random_addend(dice, epilogue, scaled);
    Int8Weights weights = problem.constants();
    weights.zero_point.reset();
    const auto packed = pack_int8_layer(weights, epilogue, GetParam(), heap_);
    const auto plan = [&](int64_t stride, int threads) -> Kernel {
      return [=, kernel = packed->plan(problem.layer.geometry, stride, threads)](Buffers buffers) {
        buffers.meaning = meaning;
        kernel(buffers);
      };
    };
    expect_output(dice, plan, {problem.input, addend, reference_epilogue(epilogue, scaled, addend)});
  }

  /// Each way out of the inner loop: the bare sums, the three folded epilogues, and a general one.
  void expect_layer(Dice& dice, const Layer& layer, Fill fill) {
    const Problem problem(dice, layer, fill);
    SCOPED_TRACE(std::format("{} groups of {} to {} channels, {}, fill {}, zero point {}", layer.groups,
                             layer.inputs_per_group, layer.outputs_per_group, describe(layer.geometry),
                             static_cast<int>(fill), problem.zero_point));
    expect_epilogue(dice, problem, {.dtype = DType::i32});
    for (const Epilogue& epilogue :
         {foldable_epilogue(dice, false), foldable_epilogue(dice, true), random_epilogue(dice, true)})
      expect_epilogue(dice, problem, scaled_for(dice, problem.sums, epilogue));
    expect_fixed_point(dice, problem);
    if (dice.one_in(2)) expect_range_of_the_run(dice, problem);
  }

  void check(const Layer& layer, std::optional<Fill> fill = {}) {
    run_case([&](Dice& dice) { expect_layer(dice, layer, fill.value_or(random_fill(dice))); });
  }

  void check_each_fill(const Layer& layer) {
    for (const Fill fill : {Fill::random, Fill::extremes, Fill::small_weights}) check(layer, fill);
  }

  void check_random(int count, const std::function<Layer(Dice&)>& draw) {
    for (int index = 0; index < count; ++index)
      run_case([&](Dice& dice) {
        const Layer layer = draw(dice);
        expect_layer(dice, layer, random_fill(dice));
      });
  }

  /// One channel's level passes 2^31, where a conversion to int32 would turn 255 into 0.
  void check_overflowing_levels(const Layer& layer) {
    for (const bool adds : {false, true})
      for (const float huge : {1e8F, -1e8F, 1e30F})
        for (const auto field : {&Epilogue::scale, &Epilogue::bias})
          run_case([&](Dice& dice) {
            const Problem problem(dice, layer, Fill::random);
            Epilogue epilogue = scaled_for(dice, problem.sums, foldable_epilogue(dice, adds));
            (epilogue.*field)[dice.between(0, layer.outputs() - 1)] = huge;
            expect_epilogue(dice, problem, epilogue);
          });
  }

  /// The largest scale that still folds, whose levels saturate the packs to 16 bits.
  void check_largest_folded_levels(const Layer& layer) {
    run_case([&](Dice& dice) {
      const Problem problem(dice, layer, Fill::extremes);
      for (const int32_t zero_point : {0, 131, 255}) {
        Epilogue epilogue = scaled_for(dice, problem.sums, {.dtype = DType::u8, .output = {0.02F, zero_point}});
        for (int64_t channel = 0; channel < layer.outputs(); channel += 2) epilogue.scale[channel] = 0.0099F;
        ASSERT_TRUE(reference_requantizer(epilogue, problem.sums, {}));
        expect_epilogue(dice, problem, epilogue);
      }
    });
  }

 private:
  PageHeap heap_;
};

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
