#include "kernels/float_layer.hpp"

#include <cmath>
#include <limits>

#include "kernels/float_product.hpp"
#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

using enum FloatForm;
using Kind = Stage::Kind;

/// Quarters, whose sums of products are exact in any order.
template <class T>
std::vector<T> quarters(Dice& dice, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(dice.between(-6, 6)) / 4;
  return values;
}

/// Half of them suit the registers.
Epilogue draw_epilogue(Dice& dice) {
  if (dice.one_in(2)) return random_epilogue(dice, true);
  Epilogue epilogue{.stages = {dice.one_of<Stage>({{Kind::clamp, 0, std::numeric_limits<float>::infinity()},
                                                   {Kind::clamp, -1, 6},
                                                   {Kind::leaky_relu, 0.25},
                                                   {Kind::hard_swish, 0.125, 0.5},
                                                   {Kind::silu}})}};
  // The reference takes an inexact stage only as the last.
  const int64_t place = epilogue.stages[0].kind == Kind::silu ? 0 : dice.between(0, 1);
  if (dice.one_in(2)) epilogue.stages.insert(epilogue.stages.begin() + place, {Kind::add});
  return epilogue;
}

struct Case {
  FloatForm form;
  Geometry geometry;
  int64_t inputs_per_group;
  int64_t outputs;
  int64_t groups = 1;
};

Matrix reference_sums(const Case& layer, const Matrix& input, std::span<const float> weights) {
  const auto& [form, geometry, depth, outputs, groups] = layer;
  Matrix sums{DType::f32, geometry.output_pixels(), outputs};
  for (int64_t pixel = 0; pixel < sums.rows; ++pixel)
    for (const auto& [tap, source] : taps_of(geometry, pixel))
      for (int64_t output = 0; source && output < outputs; ++output) {
        const double* from = &input.values[*source * input.channels + output / (outputs / groups) * depth];
        const float* factor = &weights[output * depth * geometry.taps() + tap];
        const int64_t taps = geometry.taps();
        for (int64_t k = 0; k < depth; ++k) sums.at(pixel, output) += from[k] * factor[k * taps];
      }
  return sums;
}

/// The same images channels-first, as one column.
Matrix as_planes(const Matrix& input, int64_t batch) {
  const int64_t pixels = input.rows / batch;
  Matrix planes{DType::f32, input.rows * input.channels, 1};
  for (int64_t row = 0; row < input.rows; ++row)
    for (int64_t channel = 0; channel < input.channels; ++channel)
      planes.values[(row / pixels * input.channels + channel) * pixels + row % pixels] = input.at(row, channel);
  return planes;
}

class FloatLayers : public KernelTest {
 protected:
  void expect_layer(Dice& dice, const Case& layer) {
    const auto& [form, geometry, depth, outputs, groups] = layer;
    const FilterShape shape(outputs, depth, groups, geometry);
    const Matrix input{DType::f32, geometry.input_pixels(), shape.inputs(),
                       quarters<double>(dice, geometry.input_pixels() * shape.inputs())};
    const std::vector<float> weights = quarters<float>(dice, outputs * shape.depth());
    const Matrix sums = reference_sums(layer, input, weights);
    Epilogue epilogue = draw_epilogue(dice);
    if (form == winograd_4) epilogue.dtype = DType::f32;
    epilogue.bias = quarters<float>(dice, outputs);
    for (int64_t channel = 0; channel < outputs; ++channel)
      epilogue.scale.push_back(dice.one_of({-1.0F, 0.5F, 1.0F}) / (shape.depth() > 64 ? 8.0F : 1.0F));
    const Matrix addend = random_addend(dice, epilogue, sums);
    Expected expected = reference_epilogue(epilogue, sums, addend);
    // Only these transforms round.
    for (size_t index = 0; form == winograd_4 && index < sums.values.size(); ++index) {
      expected.low.values[index] -= 2e-4;
      expected.high.values[index] += 2e-4;
    }

    PageHeap heap;
    const auto packed = pack_float_layer({shape, weights, epilogue}, form, GetParam(), heap);
    SCOPED_TRACE(std::format("{}: {} groups of {} to {} channels, {}, {}", packed->kernel_name(), groups, depth,
                             outputs / groups, describe(geometry), describe(epilogue)));
    expect_output(dice, [&](int64_t stride, int threads) { return packed->plan(geometry, stride, threads); },
                  {input, addend, expected});
    if (reads_planes(shape, geometry, form))
      expect_output(dice, [&](int64_t, int threads) { return packed->plan(geometry, FloatLayer::planes, threads); },
                    {as_planes(input, geometry.batch), addend, expected, true});
  }

  void check(const Case& layer) {
    run_case([&](Dice& dice) { expect_layer(dice, layer); });
  }

  static Geometry random_geometry(Dice& dice) {
    return dice.one_in(4) ? random_volume(dice) : Geometry{dice.between(1, 2), random_axis(dice), random_axis(dice)};
  }
};

TEST_P(FloatLayers, MatchAtTheEdgesOfTiles) {
  for (const FloatForm form : {direct, few_pixels})
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 25})
      for (const int64_t outputs : {3, 8, 11, 16, 23, 32, 41, 64, 83}) check({form, {.batch = rows}, 7, outputs});
}

TEST_P(FloatLayers, MatchOnAnyWindow) {
  for (int index = 0; index < 60; ++index)
    run_case([&](Dice& dice) {
      const int64_t groups = dice.one_of({1, 1, 2, 3});
      expect_layer(dice,
                   {direct, random_geometry(dice), dice.one_of({1, 3, 18}), groups * dice.one_of({2, 9, 20}), groups});
    });
}

TEST_P(FloatLayers, MatchHoweverTheyAreSplit) {
  check({direct, padded_square(2, 47, 53, 3, 1), 3, 20});
  check({direct, {.batch = 7}, 1030, 530});  // In parts of the depth, as are the next two.
  check({direct, padded_square(1, 5, 4, 3, 1), 120, 5});
  check({few_pixels, {}, 1600, 70});
  check({direct, padded_square(1, 11, 10, 3, 2), 70, 90});
  check({few_pixels, {}, 300, 270});
  check({narrow, padded_square(1, 60, 70, 1, 1), 32, 4});
  check({depthwise, padded_square(2, 29, 43, 3, 1), 1, 40, 40});
  check({winograd_4, padded_square(2, 21, 30, 3, 1), 12, 20});
  check({winograd_2, padded_square(1, 7, 7, 3, 1), 40, 130});
}

TEST_P(FloatLayers, MatchWithVectorsAlongTheWindow) {
  for (int index = 0; index < 40; ++index)
    run_case([&](Dice& dice) {
      expect_layer(dice, {narrow, random_geometry(dice), dice.one_of({16, 19, 32}), dice.between(1, 7)});
    });
  for (const int64_t inputs : {1, 3})
    check({narrow, {.x = with_output({.input = 90, .kernel = 21, .stride = 2, .pad_begin = 4})}, inputs, 1});
}

TEST_P(FloatLayers, MatchDepthwise) {
  for (const int64_t filters : {2, 4, 7}) check({depthwise, padded_square(1, 4, 20, 3, 1), 1, 10 * filters, 10});
  for (const int64_t kernel : {3, 5, 7})
    for (const int64_t stride : {1, 2})
      for (const int64_t width : {2, 8, 35})
        for (const int64_t channels : {3, 16, 21})
          check({depthwise, padded_square(1, 4, width, kernel, stride), 1, channels, channels});
  for (int index = 0; index < 40; ++index)
    run_case(
        [&](Dice& dice) { expect_layer(dice, {depthwise, random_geometry(dice), 1, 19 * dice.between(1, 3), 19}); });
}

TEST_P(FloatLayers, MatchInWinogradsTiles) {
  for (int index = 0; index < 50; ++index)
    run_case([&](Dice& dice) {
      const auto axis = [&] {
        return with_output({.input = dice.between(3, 13),
                            .kernel = 3,
                            .pad_begin = dice.between(0, 3),
                            .pad_end = dice.between(0, 3)});
      };
      expect_layer(dice, {dice.one_of({winograd_2, winograd_4}),
                          {dice.between(1, 2), axis(), axis()},
                          dice.one_of({3, 16, 21}),
                          dice.one_of({5, 16, 24, 35})});
    });
}

TEST_P(FloatLayers, ProductsReadTheirOperandsWhereTheyLie) {
  for (int index = 0; index < 150; ++index)
    run_case([&](Dice& dice) {
      const int64_t stack = dice.between(1, 3);
      const int64_t rows = dice.one_of({1, 1, 2, 7, 25, 101});
      const int64_t depth = dice.one_of({1, 9, 37, 48});
      const int64_t columns = dice.one_of({1, 1, 3, 16, 43, 80});
      const auto order = [&] { return dice.one_of<AxisOrder>({{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {2, 1, 0}}); };
      const Layout a = Layout::dense({stack, rows, depth}, order());
      const Layout b = Layout::dense({dice.one_in(3) ? 1 : stack, depth, columns}, order());
      const Layout all_b = b.broadcast_to({stack, depth, columns});
      const Matrix left{DType::f32, 1, a.size(), quarters<double>(dice, a.size())};
      const std::vector<float> right = quarters<float>(dice, b.size());
      Matrix sums{DType::f32, stack * rows, columns};
      for (int64_t row = 0; row < sums.rows; ++row)
        for (int64_t column = 0; column < columns; ++column)
          for (int64_t k = 0; k < depth; ++k)
            sums.at(row, column) +=
                left.values[row / rows * a.strides[0] + row % rows * a.strides[1] + k * a.strides[2]] *
                right[row / rows * all_b.strides[0] + k * all_b.strides[1] + column * all_b.strides[2]];
      const auto plan = [&](int64_t, int threads) -> Kernel {
        return [&, multiply = plan_float_product(a, all_b, GetParam(), threads)](Buffers buffers) {
          buffers.addend.data = reinterpret_cast<const std::byte*>(right.data());
          multiply(buffers);
        };
      };
      expect_output(dice, plan, {left, {}, {sums}, true});
    });
}

INSTANTIATE_FOR_EACH_ISA(FloatLayers);

}  // namespace
}  // namespace qfuse::kernels
