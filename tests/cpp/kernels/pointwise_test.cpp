#include "kernels/pointwise.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

using Kind = Stage::Kind;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr auto input_types = std::to_array({DType::f32, DType::u8, DType::i32});

Quantization random_meaning(Dice& dice, DType dtype) {
  if (dtype == DType::u8) return random_quantization(dice);
  return dtype == DType::i32 ? Quantization{3e-9F, 0} : Quantization{};
}

Matrix reals_of(Matrix input, Quantization meaning) {
  input.dtype = DType::f32;
  for (double& value : input.values)
    value = (static_cast<float>(value) - static_cast<float>(meaning.zero_point)) * meaning.scale;
  return input;
}

/// From one row for each plane of each image, to one for each pixel.
Matrix interleaved(const Matrix& planar, int64_t planes) {
  const int64_t pixels = planar.channels;
  Matrix result{planar.dtype, planar.rows / planes * pixels, planes};
  for (int64_t row = 0; row < result.rows; ++row)
    for (int64_t plane = 0; plane < planes; ++plane)
      result.at(row, plane) = planar.at(row / pixels * planes + plane, row % pixels);
  return result;
}

/// Where it can, a kernel scales bytes to bytes in one multiply-add, which may tip a value next to a tie.
Expected reference_pointwise(const Matrix& input, Quantization meaning, const Epilogue& epilogue,
                             const Matrix& addend) {
  const Matrix reals = reals_of(input, meaning);
  const bool folds =
      input.dtype == DType::u8 && epilogue.dtype == DType::u8 && !epilogue.scale.empty() &&
      (epilogue.stages.empty() || (epilogue.stages.size() == 1 && epilogue.stages[0].kind == Kind::clamp));
  if (!folds) return reference_epilogue(epilogue, reals, addend);
  const auto moved_by = [&](float levels) {
    Epilogue moved = epilogue;
    for (float& bias : moved.bias) bias += levels * epilogue.output.scale;
    return reference_epilogue(moved, reals, addend).low;
  };
  return {moved_by(-1e-4F), moved_by(1e-4F)};
}

Matrix row_of(std::vector<double> values) { return {DType::f32, 1, std::ssize(values), std::move(values)}; }

/// The levels of a scale, the ties between them, and the floats on each side. The default meets the stages' corners.
Matrix ties_and_neighbours(float scale = 0x1p-5F) {
  std::vector<double> values;
  for (int step = 0; step <= 512; ++step) {
    const float tie = static_cast<float>(step) / 2 * scale;
    for (const float value : {std::nextafter(tie, -infinity), tie, std::nextafter(tie, infinity)})
      values.insert(values.end(), {value, -value});
  }
  return row_of(values);
}

Matrix powers_of_both_signs(int lowest, int highest) {
  std::vector<double> values;
  for (int exponent = lowest; exponent <= highest; ++exponent)
    for (const float mantissa : {1.0F, -1.0F, 1.37F, -1.37F}) values.push_back(std::ldexp(mantissa, exponent));
  return row_of(values);
}

class PointwiseKernel : public KernelTest {
 protected:
  void expect_pointwise(Dice& dice, const Matrix& input, Quantization meaning, const Epilogue& epilogue) {
    SCOPED_TRACE(std::format("{} by {} of {}, {}", input.rows, input.channels, input.dtype, describe(epilogue)));
    const Matrix addend = random_addend(dice, epilogue, input);
    expect_output(dice,
                  [&](int64_t, int threads) {
                    return plan_pointwise({input.dtype, meaning, epilogue}, input.rows, input.channels, GetParam(),
                                          threads);
                  },
                  {input, addend, reference_pointwise(input, meaning, epilogue, addend)});
  }

  void check(int64_t rows, int64_t channels) {
    for (const DType dtype : input_types)
      run_case([&](Dice& dice) {
        const Matrix input = random_matrix(dice, dtype, rows, channels);
        const Quantization meaning = random_meaning(dice, dtype);
        expect_pointwise(dice, input, meaning, random_epilogue(dice, true));
        expect_pointwise(dice, input, meaning, scaled_for(dice, reals_of(input, meaning), random_epilogue(dice, true)));
      });
  }

  void check_floats(const Matrix& input, const Epilogue& epilogue) {
    run_case([&](Dice& dice) { expect_pointwise(dice, input, {}, epilogue); });
  }

  void check_stage(const Matrix& input, Stage stage) { check_floats(input, {.stages = {stage}}); }

  void check_everywhere(Stage stage) {
    check_stage(ties_and_neighbours(), stage);
    check_stage(ties_and_neighbours(0.43F), stage);
    check_stage(powers_of_both_signs(-149, 127), stage);
    check_stage(row_of({infinity, -infinity, std::nan(""), 1}), stage);
  }

  void check_interleaving(int64_t images, int64_t planes, int64_t pixels) {
    run_case([&](Dice& dice) {
      const DType dtype = dice.one_of({DType::f32, DType::u8});
      Pointwise pointwise{dtype, random_meaning(dice, dtype), random_epilogue(dice, false)};
      pointwise.epilogue.dtype = DType::u8;
      SCOPED_TRACE(
          std::format("{} by {} by {} of {}, {}", images, planes, pixels, dtype, describe(pointwise.epilogue)));
      const Matrix input = random_matrix(dice, dtype, images * planes, pixels);
      const Matrix reals = interleaved(reals_of(input, pointwise.meaning), planes);
      expect_output(
          dice,
          [&](int64_t, int threads) {
            return plan_interleaving_pointwise(pointwise, images, planes, pixels, GetParam(), threads);
          },
          {.input = input, .addend = {}, .expected = reference_epilogue(pointwise.epilogue, reals, {}), .dense = true});
    });
  }
};

TEST_P(PointwiseKernel, QuantizesBehindAGateAClampAndChannelScales) {
  for (const int64_t channels : {3, 16, 31, 33, 64, 100, 200})
    for (int present = 0; present < 8; ++present)
      run_case([&](Dice& dice) {
        Epilogue epilogue{.dtype = DType::u8, .output = {dice.real(0.01F, 0.03F), random_zero_point(dice)}};
        for (int bit = 1;
             const Stage& stage : {Stage{Kind::multiply}, Stage{Kind::clamp, -0.5F, 1.5F}, Stage{Kind::slope}})
          if ((present & std::exchange(bit, 2 * bit)) != 0) epilogue.stages.push_back(stage);
        draw_slopes(dice, epilogue, channels);
        const Matrix input = random_matrix(dice, DType::f32, 5, channels);
        expect_pointwise(dice, input, {}, dice.one_in(2) ? scaled_for(dice, input, epilogue) : epilogue);
      });
}

TEST_P(PointwiseKernel, MatchesAtTheEdgesOfVectorsAndPieces) {
  for (const int64_t width : {2, 4, 8, 16, 32, 64, 512, 1024, 2048})
    for (const int64_t channels : {width - 1, width, width + 1})
      for (const int64_t rows : {1, 3}) check(rows, channels);
  for (const int64_t rows : {63, 64, 65, 127, 128, 129, 255, 256, 257}) check(rows, 3);
}

TEST_P(PointwiseKernel, MatchesHoweverItIsSplit) {
  check(1, 20'001);
  check(3, 7001);
  check(601, 37);
}

TEST_P(PointwiseKernel, RunsEveryExactStage) {
  for (const Stage stage : std::initializer_list<Stage>{{Kind::add},
                                                        {Kind::subtract},
                                                        {Kind::multiply},
                                                        {Kind::minimum},
                                                        {Kind::maximum},
                                                        {Kind::divide},
                                                        {Kind::abs},
                                                        {Kind::sqrt},
                                                        {Kind::affine, 1.1F, -0.3F},
                                                        {Kind::round, 0x1p-5F, 0},
                                                        {Kind::round, 0x1p-5F, 131},
                                                        {Kind::round, 0.03F, 255},
                                                        {Kind::clamp, 0, 6},
                                                        {Kind::clamp, 0, infinity},
                                                        {Kind::leaky_relu, 0.1F},
                                                        {Kind::hard_sigmoid, 0.2F, 0.5F},
                                                        {Kind::hard_swish, 1.0F / 6, 0.5F}}) {
    check_stage(ties_and_neighbours(), stage);
    check_stage(powers_of_both_signs(-149, 127), stage);
    check_stage(row_of({infinity, -infinity, std::nan(""), 1}), stage);
  }
}

TEST_P(PointwiseKernel, BoundsTheErrorOfEveryInexactStage) {
  for (const Stage stage : std::initializer_list<Stage>{{Kind::sigmoid},
                                                        {Kind::tanh},
                                                        {Kind::silu},
                                                        {Kind::softplus},
                                                        {Kind::log_sigmoid},
                                                        {Kind::mish},
                                                        {Kind::gelu},
                                                        {Kind::gelu_tanh},
                                                        {Kind::elu, 1.7F, 1.05F},
                                                        {Kind::exp},
                                                        {Kind::log}})
    check_everywhere(stage);
}

TEST_P(PointwiseKernel, RaisesToAnyPower) {
  for (const float exponent : {1.0F, 2.0F, 3.0F, 4.0F, -1.0F, -4.0F, 5.0F, 6.0F, -7.0F, 0.3F, -2.5F})
    check_everywhere({Kind::power, exponent});
  check_stage(row_of({0, -2, infinity, std::nan("")}), {Kind::power, 0});
}

TEST_P(PointwiseKernel, TakesASlopeForEachChannel) {
  for (const int64_t channels : {3, 16, 37, 1500})
    run_case([&](Dice& dice) {
      Epilogue epilogue = random_epilogue(dice, true);
      epilogue.stages.insert(epilogue.stages.begin(), {{Kind::prelu}, {Kind::slope}});
      epilogue.slopes.resize(2);
      for (std::vector<float>& slopes : epilogue.slopes)
        for (int64_t channel = 0; channel < channels; ++channel) slopes.push_back(dice.real(-1, 1));
      expect_pointwise(dice, random_matrix(dice, DType::f32, 5, channels), {}, epilogue);
    });
}

TEST_P(PointwiseKernel, ScalesBytesToBytes) {
  for (const int64_t channels : {1, 7, 8, 15, 16, 17, 31, 32, 33, 100, 7001})
    run_case([&](Dice& dice) {
      const Matrix input = random_matrix(dice, DType::u8, channels > 100 ? 3 : 50, channels);
      const Quantization meaning = random_quantization(dice);
      expect_pointwise(dice, input, meaning,
                       scaled_for(dice, reals_of(input, meaning), foldable_epilogue(dice, false)));
    });
}

TEST_P(PointwiseKernel, RoundsToBf16AndBack) {
  std::vector<float> floats{infinity, -infinity, std::numeric_limits<float>::max(), 0};
  // Ties next to an even and an odd neighbour, and the floats on each side of them.
  for (const float tie : {1 + 0x1p-8F, 1 + 0x3p-8F, -0x1.ffp7F})
    floats.insert(floats.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
  const std::vector<float> expected{infinity,    -infinity,   infinity,    0,    1,    1,   1 + 0x1p-7F,
                                    1 + 0x1p-7F, 1 + 0x1p-6F, 1 + 0x1p-6F, -255, -256, -256};
  const Tensor input = Tensor::vector(floats);
  const Tensor narrow(DType::bf16, input.shape());
  plan_pointwise({.epilogue = {.dtype = DType::bf16}}, 1, input.size(), GetParam(),
                 1)({{input.data()}, {narrow.data()}});
  plan_pointwise({DType::bf16}, 1, input.size(), GetParam(), 1)({{narrow.data()}, {input.data()}});
  EXPECT_EQ(input.to_vector<float>(), expected);
}

TEST_P(PointwiseKernel, RoundsHalvesToEvenAndSaturates) {
  // The second scale tells a division from a multiplication by its reciprocal.
  for (const float scale : {0x1p-5F, 0.03F})
    for (const int32_t zero_point : {0, 37, 128, 255}) {
      const Epilogue quantize{.dtype = DType::u8, .output = {scale, zero_point}};
      check_floats(ties_and_neighbours(scale), quantize);
      check_stage(ties_and_neighbours(scale), {Kind::round, scale, static_cast<float>(zero_point)});
      check_floats(powers_of_both_signs(-10, 127), quantize);
      check_floats(row_of({infinity, -infinity}), quantize);
    }
}

TEST_P(PointwiseKernel, InterleavesPlanes) {
  for (int64_t planes = 2; planes <= max_interleaved_planes; ++planes) {
    for (const int64_t width : {2, 16, 32, 64, 128, 1024})
      for (const int64_t pixels : {width - 1, width, width + 1}) check_interleaving(2, planes, pixels);
    check_interleaving(3, planes, 3001);
  }
}

INSTANTIATE_FOR_EACH_ISA(PointwiseKernel);

}  // namespace
}  // namespace qfuse::kernels
