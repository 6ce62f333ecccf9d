#include "kernels/int8_product.hpp"

#include "base/memory.hpp"
#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

/// A stack of matrices of bytes that ends at a guard page, with gaps between its rows or its columns.
struct Stack {
  Stack(Dice& dice, const Shape& shape, bool by_columns, Fill fill)
      : stored(random_matrix(dice, DType::u8, shape[0] * shape[by_columns ? 2 : 1], shape[by_columns ? 1 : 2], fill)),
        memory(DType::u8, stored.rows, stored.channels, dice.one_of({0, 0, 3}), read_slack),
        layout{shape, {stored.rows / shape[0] * memory.stride(), memory.stride(), 1}},
        meaning{dice.one_of({0.25F, 2.0F}), fill == Fill::extremes ? 0 : random_zero_point(dice)} {
    if (by_columns) std::swap(layout.strides[1], layout.strides[2]);
    memory.write(stored);
  }

  Factor factor() const { return {reinterpret_cast<const uint8_t*>(memory.data()), meaning}; }
  int64_t at(int64_t matrix, int64_t row, int64_t column) const {
    const std::vector<int64_t>& strides = layout.strides;
    return factor().data[matrix * strides[0] + row * strides[1] + column * strides[2]] - meaning.zero_point;
  }

  Matrix stored;
  GuardedRows memory;
  Layout layout;
  Quantization meaning;
};

Matrix reference_product(const Stack& a, const Stack& b) {
  const Shape& shape = a.layout.shape;
  Matrix product{DType::f32, shape[0] * shape[1], b.layout.shape[2]};
  for (int64_t row = 0; row < product.rows; ++row)
    for (int64_t column = 0; column < product.channels; ++column) {
      int64_t sum = 0;
      for (int64_t k = 0; k < shape[2]; ++k)
        sum += a.at(row / shape[1], row % shape[1], k) * b.at(row / shape[1], k, column);
      product.at(row, column) = static_cast<float>(sum) * a.meaning.scale * b.meaning.scale;
    }
  return product;
}

class Product : public KernelTest {
 protected:
  void expect_product(Dice& dice, const Stack& a, const Stack& b, const Epilogue& epilogue, const Expected& expected) {
    const auto plan = [&](int64_t /*stride*/, int threads) -> Kernel {
      return [&, multiply = plan_int8_product(a.layout, b.layout, epilogue, GetParam(), threads)](const Buffers& to) {
        multiply(a.factor(), b.factor(), to.output.data);
      };
    };
    expect_output(dice, plan, {a.stored, {}, expected, true});
  }

  void check(int64_t count, int64_t rows, int64_t depth, int64_t columns) {
    for (const int transposed : {0, 1, 2, 3})
      run_case([&](Dice& dice) {
        SCOPED_TRACE(std::format("{} of {} x {} x {}, transposed {}", count, rows, depth, columns, transposed));
        const Fill fill = dice.one_in(4) ? Fill::extremes : Fill::random;
        const Stack a(dice, {count, rows, depth}, (transposed & 1) != 0, fill);
        const Stack b(dice, {count, depth, columns}, (transposed & 2) != 0, fill);
        const Matrix product = reference_product(a, b);
        const Epilogue epilogue =
            dice.one_in(3) ? scaled_for(dice, product, foldable_epilogue(dice, false)) : Epilogue{};
        expect_product(dice, a, b, epilogue, reference_epilogue(epilogue, product, {}));
      });
  }
};

TEST_P(Product, MatchesAtTheEdgesOfTilesAndPanels) {
  for (const int64_t rows : {1, 2, 5, 6, 7, 23, 24, 25})
    for (const int64_t columns : {1, 3, 8, 15, 17, 33, 49, 64, 65}) check(2, rows, 9, columns);
}

TEST_P(Product, MatchesAtEveryDepth) {
  for (const int64_t depth : {1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 65, 257}) check(1, 7, depth, 19);
}

TEST_P(Product, MatchesHoweverItIsSplit) {
  check(1, 131, 40, 70);  // By rows and by columns.
  check(1, 3, 130, 600);  // More columns than a task takes.
  check(37, 9, 32, 21);   // By matrices.
}

TEST_P(Product, AddsUpSumsThatPass32Bits) {
  run_case([&](Dice& dice) {
    const Stack a(dice, {1, 2, 70'001}, false, Fill::extremes);
    const Stack b(dice, {1, 70'001, 3}, false, Fill::extremes);
    Expected expected{reference_product(a, b)};
    ASSERT_GT(expected.low.at(0, 0) / a.meaning.scale / b.meaning.scale, 0x1p31);
    // Each of the three parts is rounded to a float.
    for (double& value : expected.low.values) value *= 1 - 0x1p-22;
    for (double& value : expected.high.values) value *= 1 + 0x1p-22;
    expect_product(dice, a, b, {}, expected);
  });
}

INSTANTIATE_FOR_EACH_ISA(Product);

}  // namespace
}  // namespace qfuse::kernels
