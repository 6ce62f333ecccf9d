#include "kernels/random_cases.hpp"

#include <cmath>
#include <limits>

#include "kernels/reference.hpp"

namespace qfuse::kernels {
namespace {

using Kind = Stage::Kind;

float power_of_two_below(float value) { return std::exp2(std::floor(std::log2(value))); }

Stage random_clamp(Dice& dice) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return {Kind::clamp, dice.one_of({0.0F, -1.3F, -infinity}), dice.one_of({1.7F, 6.0F, infinity})};
}

Stage random_exact_stage(Dice& dice) {
  return dice.one_of<Stage>({{Kind::affine, dice.real(0.7F, 1.5F), dice.real(-0.3F, 0.3F)},
                             {Kind::round, random_quantization(dice).scale, dice.one_of({0.0F, 77.0F, 200.0F})},
                             random_clamp(dice),
                             {Kind::leaky_relu, dice.real(0.01F, 0.3F)},
                             {Kind::abs},
                             {Kind::hard_sigmoid, 0.2F, 0.5F},
                             {Kind::hard_swish, 1.0F / 6, 0.5F}});
}

/// A zero point of 255 would saturate all that a stage leaves positive.
Quantization output_for(Dice& dice, const std::vector<Stage>& stages) {
  Quantization output = random_quantization(dice);
  if (output.zero_point == 255 && !stages.empty()) output.zero_point = 201;
  return output;
}

}  // namespace

Fill random_fill(Dice& dice) { return dice.one_of({Fill::random, Fill::extremes, Fill::small_weights}); }

int32_t random_zero_point(Dice& dice) { return dice.one_of({0, 37, 131, 255}); }

Quantization random_quantization(Dice& dice) {
  return {dice.one_in(3) ? 0x1p-5F : dice.real(0.015F, 0.03F), random_zero_point(dice)};
}

Matrix random_matrix(Dice& dice, DType dtype, int64_t rows, int64_t channels, Fill fill) {
  Matrix matrix{dtype, rows, channels};
  for (double& value : matrix.values) {
    if (dtype == DType::f32)
      value = dice.real(-4, 4);
    else if (dtype == DType::i32)
      value = static_cast<int32_t>(dice.between(-(1 << 30), 1 << 30));
    else if (fill == Fill::extremes)
      value = dice.one_in(4) ? 0 : 255;
    else
      value = static_cast<uint8_t>(dice.between(0, 255));
  }
  return matrix;
}

std::vector<int8_t> random_weights(Dice& dice, int64_t channels, int64_t depth, Fill fill) {
  std::vector<int8_t> weights;
  weights.reserve(channels * depth);
  const int64_t small = dice.one_of({2, 40, 64});
  for (int64_t channel = 0; channel < channels; ++channel) {
    // All lowest, all highest, or mixed.
    const int64_t lowest_in_two = dice.between(0, 2);
    for (int64_t index = 0; index < depth; ++index) {
      if (fill == Fill::extremes)
        weights.push_back(static_cast<int8_t>(dice.between(0, 1) < lowest_in_two ? -128 : 127));
      else
        weights.push_back(
            static_cast<int8_t>(fill == Fill::random ? dice.between(-128, 127) : dice.between(-small, small)));
    }
  }
  return weights;
}

WindowAxis random_axis(Dice& dice, bool rounds_up) {
  WindowAxis axis{.kernel = dice.between(1, 5), .stride = dice.between(1, 3), .dilation = dice.one_of({1, 1, 2, 3})};
  const auto padding = [&] { return dice.one_in(3) ? 0 : dice.between(0, axis.extent() + 1); };
  axis.pad_begin = padding();
  axis.pad_end = padding();
  axis.input = std::max(axis.dilation + 1, axis.extent() - axis.pad_begin - axis.pad_end) + dice.between(0, 6);
  return with_output(axis, rounds_up);
}

Geometry padded_square(int64_t batch, int64_t height, int64_t width, int64_t kernel, int64_t stride) {
  const auto axis = [&](int64_t input) {
    return with_output(
        {.input = input, .kernel = kernel, .stride = stride, .pad_begin = kernel / 2, .pad_end = kernel / 2});
  };
  return {batch, axis(height), axis(width)};
}

Epilogue random_epilogue(Dice& dice, bool may_add) {
  Epilogue epilogue{.dtype = dice.one_of({DType::f32, DType::u8})};
  std::vector<Stage>& stages = epilogue.stages;
  for (int64_t count = dice.between(0, 2); count > 0; --count) stages.push_back(random_exact_stage(dice));
  if (may_add && dice.one_in(2)) {
    stages.insert(stages.begin() + dice.between(0, std::ssize(stages)), {Kind::add});
    if (dice.one_in(2)) epilogue.addend = random_quantization(dice);
  }
  if (stages.size() < 3 && dice.one_in(4)) stages.push_back({dice.one_of({Kind::sigmoid, Kind::tanh, Kind::silu})});
  epilogue.output = output_for(dice, stages);
  return epilogue;
}

Epilogue foldable_epilogue(Dice& dice, bool adds) {
  Epilogue epilogue{.dtype = DType::u8};
  if (adds) {
    epilogue.stages.push_back({Kind::add});
    epilogue.addend = random_quantization(dice);
  }
  if (dice.one_in(2)) epilogue.stages.push_back(random_clamp(dice));
  epilogue.output = output_for(dice, epilogue.stages);
  return epilogue;
}

Epilogue scaled_for(Dice& dice, const Matrix& results, Epilogue epilogue) {
  double squares = 0;
  for (const double result : results.values) squares += result * result;
  const auto typical = static_cast<float>(std::sqrt(squares / static_cast<double>(results.values.size())));
  const float unit = 2 / std::max(typical, 1.0F);
  // Powers of two land on the halves between levels.
  const bool makes_ties = dice.one_in(3);
  for (int64_t channel = 0; channel < results.channels; ++channel) {
    const float size = makes_ties ? power_of_two_below(unit) : unit * dice.real(0.5F, 1.5F);
    epilogue.scale.push_back(dice.one_in(3) ? -size : size);
    epilogue.bias.push_back(makes_ties ? static_cast<float>(dice.between(-64, 64)) / 64 : dice.real(-1, 1));
  }
  return epilogue;
}

Matrix random_addend(Dice& dice, const Epilogue& epilogue, const Matrix& results) {
  if (!epilogue.has_addend()) return {};
  return random_matrix(dice, epilogue.addend ? DType::u8 : DType::f32, results.rows, results.channels);
}

}  // namespace qfuse::kernels
