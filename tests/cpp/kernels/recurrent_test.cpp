#include "kernels/recurrent.hpp"

#include <cmath>
#include <numeric>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

using Cell = Recurrence::Cell;
using Reals = std::vector<double>;

std::vector<float> random_floats(Dice& dice, int64_t count, float limit) {
  std::vector<float> values(count);
  for (float& value : values) value = dice.real(-limit, limit);
  return values;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// A layer of two directions with its data.
struct Problem {
  Problem(Dice& dice, Cell cell, DType dtype, Sequences shape, int64_t units)
      : sequences(shape),
        hidden(units),
        gates(cell == Cell::lstm                         ? 4
              : cell == Cell::tanh || cell == Cell::relu ? 1
                                                         : 3),
        recurrence{cell, {false, true}},
        inputs(random_floats(dice, shape.steps * shape.batch * 2 * gates * hidden, 2)),
        initial_hidden(random_floats(dice, 2 * shape.batch * hidden, 3)),
        initial_cell(random_floats(dice, 2 * shape.batch * hidden, 3)) {
    const std::vector<int8_t> levels = random_weights(dice, 2 * gates * hidden, hidden, Fill::random);
    for (int64_t row = 0; row < gates * hidden; ++row)
      recurrence.scales.push_back(dice.real(0.5F, 1.5F) / 128 / std::sqrt(static_cast<float>(hidden)));
    for (const int8_t level : levels)
      weights.push_back(static_cast<float>(level) * recurrence.scales[weights.size() / hidden % (gates * hidden)]);
    const Shape dims{2, gates * hidden, hidden};
    stored = dtype == DType::i8 ? Tensor::of(dims, levels) : Tensor::of(dims, weights);
    if (cell == Cell::gru_linear_before_reset) recurrence.reset_bias = random_floats(dice, 2 * hidden, 1);
    for (int64_t row = 0; row < shape.batch; ++row)
      lengths.push_back(static_cast<int32_t>(dice.one_in(2) ? shape.steps : dice.between(1, shape.steps)));
  }

  void step(int64_t direction, const float* input, Reals& h, Reals& c) const {
    const auto product = [&](int64_t gate, int64_t unit, const Reals& state) {
      const float* row = &weights[((direction * gates + gate) * hidden + unit) * hidden];
      return std::inner_product(state.begin(), state.end(), row, 0.0);
    };
    const Reals before = h;
    const auto sum = [&](int64_t gate, int64_t unit) {
      return input[gate * hidden + unit] + product(gate, unit, before);
    };
    Reals reset = before;
    for (int64_t unit = 0; gates == 3 && unit < hidden; ++unit) reset[unit] *= sigmoid(sum(1, unit));
    for (int64_t unit = 0; unit < hidden; ++unit) {
      if (gates == 1) {
        h[unit] = recurrence.cell == Cell::tanh ? std::tanh(sum(0, unit)) : std::max(0.0, sum(0, unit));
      } else if (gates == 4) {
        c[unit] = sigmoid(sum(2, unit)) * c[unit] + sigmoid(sum(0, unit)) * std::tanh(sum(3, unit));
        h[unit] = sigmoid(sum(1, unit)) * std::tanh(c[unit]);
      } else {
        const double recalled =
            recurrence.cell == Cell::gru
                ? product(2, unit, reset)
                : sigmoid(sum(1, unit)) * (product(2, unit, before) + recurrence.reset_bias[direction * hidden + unit]);
        h[unit] = std::lerp(std::tanh(input[2 * hidden + unit] + recalled), before[unit], sigmoid(sum(0, unit)));
      }
    }
  }

  int64_t output_count() const { return std::ssize(inputs) / gates; }
  int64_t state_count() const { return std::ssize(initial_hidden); }

  /// The outputs, then the last hidden states, then the last cells.
  Reals reference() const {
    Reals results(output_count() + 2 * state_count());
    for (int64_t walk = 0; walk < 2 * sequences.batch; ++walk) {
      const auto [direction, row] = std::div(walk, sequences.batch);
      Reals h(initial_hidden.begin() + walk * hidden, initial_hidden.begin() + (walk + 1) * hidden);
      Reals c(initial_cell.begin() + walk * hidden, initial_cell.begin() + (walk + 1) * hidden);
      for (int64_t count = 0; count < lengths[row]; ++count) {
        const int64_t time = direction == 0 ? count : lengths[row] - 1 - count;
        const int64_t position = sequences.batch_first ? row * sequences.steps + time : time * sequences.batch + row;
        step(direction, &inputs[(position * 2 + direction) * gates * hidden], h, c);
        std::ranges::copy(h, &results[(position * 2 + direction) * hidden]);
      }
      std::ranges::copy(h, &results[output_count() + walk * hidden]);
      if (gates == 4) std::ranges::copy(c, &results[output_count() + state_count() + walk * hidden]);
    }
    return results;
  }

  std::vector<float> run(const RecurrenceWeights& packed, int threads) const {
    std::vector<float> results(output_count() + 2 * state_count());
    std::fill_n(results.begin(), output_count() + state_count(), 1e9F);
    float* last = &results[output_count()];
    const RecurrentKernel kernel = plan_recurrent(packed, sequences, threads);
    kernel.run({inputs.data(), lengths.data(), initial_hidden.data(), gates == 4 ? initial_cell.data() : nullptr,
                results.data(), last, gates == 4 ? last + state_count() : nullptr,
                allocate(kernel.scratch_bytes).get()});
    return results;
  }

  Sequences sequences;
  int64_t hidden;
  int64_t gates;
  Recurrence recurrence;
  std::vector<float> inputs;
  std::vector<float> initial_hidden;
  std::vector<float> initial_cell;
  std::vector<float> weights;
  Tensor stored;
  std::vector<int32_t> lengths;
};

class Recurrent : public KernelTest {
 protected:
  void check(Cell cell, int64_t batch, int64_t hidden) {
    for (const DType dtype : {DType::f32, DType::i8})
      run_case([&](Dice& dice) {
        SCOPED_TRACE(std::format("cell {}, {}, batch {}, {} units", static_cast<int>(cell), dtype, batch, hidden));
        const Problem problem(dice, cell, dtype, {3, batch, dice.one_in(2)}, hidden);
        const RecurrenceWeights packed(problem.stored, problem.recurrence, batch <= 2, GetParam(), heap_);
        const std::vector<float> alone = problem.run(packed, 1);
        // States of up to 3 are rounded to words by up to 5e-5 each.
        const double tolerance = dtype == DType::i8 ? 3e-4 : 1e-5;
        for (size_t index = 0; const double wanted : problem.reference()) {
          ASSERT_NEAR(alone[index], wanted, tolerance) << "at " << index;
          ++index;
        }
        for (const int threads : {2, 16}) ASSERT_EQ(problem.run(packed, threads), alone) << threads << " threads";
      });
  }

  void TearDown() override {}

 private:
  PageHeap heap_;
};

TEST_P(Recurrent, MatchesAtTheEdgesOfTilesAndPanels) {
  for (const Cell cell : {Cell::tanh, Cell::relu, Cell::gru, Cell::gru_linear_before_reset, Cell::lstm})
    for (const int64_t hidden : {1, 7, 16, 25, 33, 65})
      for (const int64_t batch : {1, 2, 7}) check(cell, batch, hidden);
}

TEST_P(Recurrent, MatchesHoweverItIsSplit) {
  for (const Cell cell : {Cell::gru, Cell::lstm}) {
    check(cell, 1, 200);  // By directions, or by units.
    check(cell, 50, 20);  // By sequences, which are more than one product takes.
  }
}

TEST_P(Recurrent, KeepsLongSumsOfWordsFromOverflowing) {
  constexpr int64_t hidden = 600;
  PageHeap heap;
  const RecurrenceWeights packed(Tensor::of({1, hidden, hidden}, std::vector<int8_t>(hidden * hidden, -128)),
                                 {Cell::relu, {false}, std::vector(hidden, 0.5F)}, false, GetParam(), heap);
  const std::span<float> state = heap.take<float>(packed.state_stride());
  std::fill_n(state.begin(), hidden, 1.0F);
  EXPECT_FLOAT_EQ(*packed.multiply(state.data(), 1, 0, {0, 1}, {0, hidden}).data, -64.0F * hidden);
}

INSTANTIATE_FOR_EACH_ISA(Recurrent);

}  // namespace
}  // namespace qfuse::kernels
