#include "kernels/onednn/bf16_layer.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "base/float16.hpp"
#include "base/memory.hpp"
#include "kernels/random_cases.hpp"
#include "kernels/reference.hpp"

namespace qfuse::kernels {
namespace {

using Kind = Stage::Kind;

Tensor stored_as(const Tensor& floats, DType dtype) { return dtype == DType::f32 ? floats : narrowed(floats, dtype); }

Tensor random_tensor(Dice& dice, const Shape& shape, DType dtype = DType::f32) {
  const Tensor tensor(DType::f32, shape);
  for (float& value : tensor.elements<float>()) value = dice.real(-1, 1);
  return stored_as(tensor, dtype);
}

Matrix matrix_of(const Tensor& tensor) {
  return {DType::f32, tensor.shape()[0], tensor.shape()[1], widened(tensor).to_vector<double>()};
}

/// The sums may be added in any order, and a bf16 result is within half a step of them.
void expect_result(const std::optional<FloatKernel>& planned, const Tensor& input, const Tensor& second, DType dtype,
                   const Matrix& expected) {
  if (!planned) GTEST_SKIP() << "oneDNN has no bf16 kernel for this CPU";
  const FloatKernel& kernel = *planned;
  SCOPED_TRACE(kernel.name);
  const Tensor output(dtype, {expected.rows, expected.channels});
  const std::shared_ptr<std::byte> scratch = allocate(kernel.scratch_bytes);
  kernel.run({{input.data()}, {output.data()}, {second.data()}, scratch.get()});
  const Matrix actual = matrix_of(output);
  for (size_t index = 0; index < actual.values.size(); ++index) {
    const double wanted = expected.values[index];
    ASSERT_NEAR(actual.values[index], wanted, 2e-5 + (dtype == DType::bf16 ? std::abs(wanted) * 0x1p-8 : 0)) << index;
  }
}

struct Case {
  Geometry geometry;
  int64_t groups = 1;
  bool is_convolution = true;
};

void check_bf16_layer(Dice& dice, const Case& layer, Epilogue epilogue) {
  constexpr int64_t channels = 20;
  const auto& [batch, y, x, z] = layer.geometry;
  const int64_t depth = channels / layer.groups;
  const int64_t pixels = layer.geometry.output_pixels();
  const Tensor input = random_tensor(dice, {batch * y.input * x.input, channels}, DType::bf16);
  const Tensor addend = random_tensor(dice, {pixels, channels}, epilogue.float_addend);
  const Tensor weights =
      random_tensor(dice, layer.is_convolution ? Shape{channels, depth, y.kernel, x.kernel} : Shape{channels, depth});
  const Tensor bias = random_tensor(dice, {channels});
  if (std::ranges::count(epilogue.stages, Kind::prelu, &Stage::kind) > 0)
    epilogue.slopes = {random_tensor(dice, {channels}).to_vector<float>()};

  const Matrix data = matrix_of(input);
  const std::vector<double> factors = widened(narrowed(weights, DType::bf16)).to_vector<double>();
  Matrix sums{DType::f32, pixels, channels};
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const std::vector<Tap> taps = taps_of(layer.geometry, pixel);
    for (int64_t filter = 0; filter < channels; ++filter) {
      double& sum = sums.at(pixel, filter) = bias.elements<float>()[filter];
      for (const auto& [index, source] : taps)
        for (int64_t k = 0; source && k < depth; ++k)
          sum += data.at(*source, filter / depth * depth + k) *
                 factors[(filter * depth + k) * y.kernel * x.kernel + index];
    }
  }

  Epilogue biased = epilogue;
  biased.bias = bias.to_vector<float>();
  Bf16Layer packed(widened(narrowed(weights, DType::bf16)), layer.groups, biased);
  const std::vector<WindowAxis> axes = layer.is_convolution ? std::vector{y, x} : std::vector<WindowAxis>{};
  const DType result = std::exchange(epilogue.dtype, DType::f32);
  expect_result(packed.plan(batch, axes, 2), input, addend, result,
                reference_epilogue(epilogue, sums, matrix_of(addend)).low);
}

TEST(Bf16Layer, SumsInFloatAndRoundsOnce) {
  Dice dice(1);
  for (const Case& layer : {Case{padded_square(2, 5, 6, 3, 1)}, Case{padded_square(1, 5, 6, 1, 1)},
                            Case{padded_square(1, 7, 6, 3, 2), 20}, Case{{.batch = 5}, 1, false}})
    for (const Epilogue& epilogue : std::initializer_list<Epilogue>{
             {},
             {.stages = {{Kind::add}, {Kind::clamp, 0, 6}}, .dtype = DType::bf16, .float_addend = DType::bf16},
             {.stages = {{Kind::prelu}, {Kind::add}}, .dtype = DType::bf16},
             {.stages = {{Kind::tanh}, {Kind::power, 3}, {Kind::add}},
              .dtype = DType::bf16,
              .float_addend = DType::bf16}})
      check_bf16_layer(dice, layer, epilogue);
}

TEST(Bf16Product, SumsInFloatAndRoundsOnce) {
  Dice dice(2);
  const Tensor a = random_tensor(dice, {14, 33}, DType::bf16);
  const Tensor b = random_tensor(dice, {66, 9}, DType::bf16);
  const Matrix left = matrix_of(a);
  const Matrix right = matrix_of(b);
  Matrix sums{DType::f32, 14, 9};
  for (int64_t row = 0; row < sums.rows; ++row)
    for (int64_t column = 0; column < sums.channels; ++column)
      for (int64_t k = 0; k < 33; ++k) sums.at(row, column) += left.at(row, k) * right.at(row / 7 * 33 + k, column);
  for (const DType result : {DType::f32, DType::bf16})
    expect_result(plan_bf16_product({2, 7, 33}, {2, 33, 9}, {2, 7, 9}, result, 2), a, b, result, sums);
}

}  // namespace
}  // namespace qfuse::kernels
