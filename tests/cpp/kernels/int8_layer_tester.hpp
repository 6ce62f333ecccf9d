#pragma once

#include <bit>
#include <cmath>

#include "kernels/int8_layer.hpp"
#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {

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
  Problem(Dice& dice, const Layer& shape, Fill fill, bool asymmetric = false)
      : layer(shape),
        zero_point(random_zero_point(dice)),
        input(
            random_matrix(dice, DType::u8, layer.geometry.input_pixels(), layer.inputs_per_group * layer.groups, fill)),
        weights(random_weights(dice, layer.outputs(), layer.inputs_per_group * layer.taps(), fill)),
        sums{DType::i32, layer.geometry.output_pixels(), layer.outputs()} {
    for (int64_t output = 0; asymmetric && output < layer.outputs(); ++output)
      weight_zero_points.push_back(static_cast<int8_t>(random_zero_point(dice) - 128));
    for (int64_t pixel = 0; pixel < sums.rows; ++pixel)
      for (const Tap& tap : taps_of(layer.geometry, pixel))
        if (tap.pixel)
          for (int64_t output = 0; output < sums.channels; ++output) sums.at(pixel, output) += product(tap, output);
  }

  int32_t product(const Tap& tap, int64_t output) const {
    const int64_t count = layer.inputs_per_group;
    const int64_t first = output / layer.outputs_per_group * count;
    const int32_t zero = weight_zero_points.empty() ? 0 : weight_zero_points[output];
    int32_t sum = 0;
    for (int64_t channel = 0; channel < count; ++channel)
      sum += (static_cast<int32_t>(input.at(*tap.pixel, first + channel)) - zero_point) *
             (weights[(output * count + channel) * layer.taps() + tap.index] - zero);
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
            .zero_point = zero_point,
            .weight_zero_points = weight_zero_points,
            .byte_map = byte_map};
  }

  Layer layer;
  int32_t zero_point;
  Matrix input;
  std::vector<int8_t> weights;
  Matrix sums;
  std::vector<int8_t> weight_zero_points;
  ByteMap byte_map;
};

inline Layer matrix_product(int64_t rows, int64_t inputs, int64_t outputs) {
  return {{.batch = rows}, inputs, outputs};
}

inline Layer depthwise(const Geometry& geometry, int64_t channels) {
  return {.geometry = geometry, .groups = channels};
}

inline Geometry random_geometry(Dice& dice) {
  return {dice.one_of({1, 1, 2, 3}), random_axis(dice), random_axis(dice)};
}

/// Around the vectors of 4, 8 and 16 channels, and the panels and blocks of up to four vectors.
inline constexpr auto channel_edges =
    std::to_array<int64_t>({2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129});

class Int8LayerTest : public KernelTest {
 protected:
  virtual std::unique_ptr<Int8Layer> pack(const Int8Weights& weights, const Epilogue& epilogue) {
    return pack_int8_layer(weights, epilogue, GetParam(), heap_);
  }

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
    const auto packed = pack(problem.constants(), epilogue);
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
    const auto packed = pack(weights, epilogue);
    const auto plan = [&](int64_t stride, int threads) -> Kernel {
      return [=, kernel = packed->plan(problem.layer.geometry, stride, threads)](Buffers buffers) {
        buffers.meaning = meaning;
        kernel(buffers);
      };
    };
    expect_output(dice, plan, {problem.input, addend, reference_epilogue(epilogue, scaled, addend)});
  }

  /// An activation, and any of the stages that `activated_bytes_for` takes behind it.
  void expect_activated_bytes(Dice& dice, const Problem& problem) {
    using enum Stage::Kind;
    Epilogue epilogue{.stages = {{dice.one_of({leaky_relu, prelu, hard_swish, hard_sigmoid}), 0.2F, 0.5F}},
                      .dtype = DType::u8,
                      .output = {dice.real(0.01F, 0.03F), random_zero_point(dice)}};
    for (const Stage& stage : {Stage{affine, 0.7F, -0.3F}, Stage{slope}, Stage{add}, Stage{clamp, -0.5F, 1.5F}})
      if (dice.one_in(2)) epilogue.stages.push_back(stage);
    if (epilogue.has_addend()) epilogue.addend = {0.01F, random_zero_point(dice)};
    draw_slopes(dice, epilogue, problem.sums.channels);
    expect_epilogue(dice, problem, scaled_for(dice, problem.sums, epilogue));
  }

  /// The epilogues that `activated_floats_for` takes.
  void expect_activated_floats(Dice& dice, const Problem& problem) {
    using enum Stage::Kind;
    Epilogue epilogue{.stages = dice.one_of<std::vector<Stage>>({{}, {{clamp, 0, 2}}, {{hard_swish, 0.2F, 0.5F}}})};
    for (const Stage& stage : {Stage{slope}, Stage{add}, Stage{clamp, -0.5F, 1.5F}})
      if (dice.one_in(2)) epilogue.stages.push_back(stage);
    if (dice.one_in(8)) epilogue.stages = {{silu}};
    draw_slopes(dice, epilogue, problem.sums.channels);
    expect_epilogue(dice, problem, scaled_for(dice, problem.sums, epilogue));
  }

  /// Each way out of the inner loop: the bare sums, the three folded epilogues, activations, and a general one.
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
    expect_activated_bytes(dice, problem);
    expect_activated_floats(dice, problem);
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

  PageHeap heap_;
};

}  // namespace qfuse::kernels
