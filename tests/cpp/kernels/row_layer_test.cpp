#include "kernels/row_layer.hpp"

#include <cmath>

#include "kernels/kernel_tester.hpp"
#include "kernels/scaled_rows.hpp"

namespace qfuse::kernels {
namespace {

/// Rows whose largest size is a power of two times 127, so that their levels are known exactly.
struct Problem {
  int64_t rows;
  int64_t depth;
  int64_t outputs;
  int32_t zero_point = 128;
  std::vector<int> levels = std::vector<int>(rows * depth);
  std::vector<int8_t> weights = std::vector<int8_t>(outputs * depth);

  int above() const { return std::min(255 - zero_point, 2 * zero_point); }
  static float scale_of(int64_t row) { return std::ldexp(1.0F, static_cast<int>(row % 5) - 9); }

  Matrix sums() const {
    Matrix result{DType::f32, rows, outputs};
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t output = 0; output < outputs; ++output) {
        int64_t sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += int64_t{levels[row * depth + k]} * weights[output * depth + k];
        result.at(row, output) = static_cast<float>(sum) * scale_of(row);
      }
    return result;
  }
};

class RowLayer : public KernelTest {
 protected:
  void expect_sums(Dice& dice, Problem problem, bool has_epilogue = false) {
    const auto& [rows, depth, outputs, zero_point, levels, weights] = problem;
    Matrix input{DType::f32, rows, depth};
    for (int64_t row = 0; row < rows; ++row) {
      problem.levels[row * depth + depth - 1] = problem.above();
      for (int64_t k = 0; k < depth; ++k) input.at(row, k) = levels[row * depth + k] * double{Problem::scale_of(row)};
    }
    const Matrix sums = problem.sums();
    Epilogue epilogue{std::vector(outputs, 1.0F), std::vector(outputs, 0.0F)};
    if (has_epilogue) {
      for (float& scale : epilogue.scale) scale = dice.real(-1, 1);
      for (float& bias : epilogue.bias) bias = dice.real(-9, 9);
      using enum Stage::Kind;
      epilogue.stages = dice.one_of<std::vector<Stage>>({{{add}}, {{clamp, 0, 70}}, {{abs}, {add}}});
    }
    const Matrix addend =
        epilogue.has_addend() ? random_matrix(dice, DType::f32, rows, outputs, Fill::random) : Matrix{};

    const RowRounding rounding{zero_point, static_cast<float>(problem.above()), static_cast<float>(zero_point)};
    const RowQuantizer quantizer({depth, rounding}, GetParam());
    PageHeap heap;
    const auto layer =
        pack_row_layer({.values = weights, .outputs = outputs, .inputs_per_group = depth, .zero_point = zero_point},
                       epilogue, GetParam(), heap);
    const int64_t stride = scaled_row_bytes(depth);
    const auto plan = [&, count = rows](int64_t /*stride*/, int threads) -> Kernel {
      return [&, count, threads](const Buffers& buffers) {
        const std::shared_ptr<std::byte> bytes = allocate(count * stride);
        plan_quantize_rows(quantizer, count, threads)({buffers.input, {bytes.get()}});
        layer->plan({.batch = count}, stride, threads)({{bytes.get(), stride}, buffers.output, buffers.addend});
      };
    };
    expect_output(dice, plan, {input, addend, reference_epilogue(epilogue, sums, addend)});
  }

  /// The sizes of the levels and of the weights decide how long a run is, and whether weights suit runs at all.
  void check(int64_t rows, int64_t depth, int64_t outputs) {
    for (const auto& [level, weight] : {std::pair(20, 20), {75, 45}, {100, 64}, {127, 64}, {127, 127}})
      run_case([&, level = level, weight = weight](Dice& dice) {
        SCOPED_TRACE(std::format("{} x {} x {}, up to {} and {}", rows, depth, outputs, level, weight));
        Problem problem{rows, depth, outputs, dice.one_of({128, 128, 70})};
        for (int& each : problem.levels)
          each = static_cast<int>(dice.between(-std::min(level, problem.zero_point), level));
        for (int8_t& each : problem.weights) each = static_cast<int8_t>(dice.between(-weight, weight));
        expect_sums(dice, problem, dice.one_in(2));
      });
  }
};

TEST_P(RowLayer, MatchesAtTheEdgesOfTilesAndPanels) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13})
    for (const int64_t outputs : {3, 16, 37, 70}) check(rows, 70, outputs);
}

TEST_P(RowLayer, MatchesAtEveryDepth) {
  for (const int64_t depth : {1, 7, 31, 32, 33, 64, 65, 129, 400}) check(7, depth, 19);
}

TEST_P(RowLayer, MatchesHoweverItIsSplit) {
  check(300, 40, 50);
  check(5, 100, 600);
}

// Levels that are in line with the weights reach the bound on their sum, which the sweep takes past 16 bits for each
// length of a run.
TEST_P(RowLayer, IsExactAroundTheLimitOfEachRun) {
  for (const int level : {15, 16, 17, 31, 32, 33, 45, 46, 63, 64, 65, 90, 91, 127})
    for (const int weight : {64, -64, 32, -32})
      run_case([&](Dice& dice) {
        SCOPED_TRACE(std::format("{} and {}", level, weight));
        Problem problem{2, 192, 5};
        for (int64_t k = 0; k < 128; ++k) {
          const int turn = dice.one_in(2) ? 1 : -1;
          problem.levels[k] = level * turn;
          problem.levels[problem.depth + k] = static_cast<int>(dice.between(-3, 3));
          for (int64_t output = 0; output < problem.outputs; ++output)
            problem.weights[output * problem.depth + k] = static_cast<int8_t>((weight - weight / 32 * output) * turn);
        }
        expect_sums(dice, problem);
      });
}

INSTANTIATE_FOR_EACH_ISA(RowLayer);

}  // namespace
}  // namespace qfuse::kernels
