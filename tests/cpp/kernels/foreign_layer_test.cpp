#include "kernels/int8_layer_tester.hpp"

// What other tools' files ask of a layer: weights with zero points, a rounding before the add, and a map of its bytes.
namespace qfuse::kernels {
namespace {

class ForeignLayer : public Int8LayerTest {
 protected:
  void for_each_layer(const std::function<void(Dice&, const Layer&)>& work) {
    for (const Layer& layer :
         {matrix_product(9, 13, 70), matrix_product(2, 300, 129), Layer{padded_square(1, 5, 6, 3, 2), 3, 16},
          Layer{padded_square(1, 4, 4, 3, 1), 5, 3, 7}, depthwise(padded_square(1, 4, 5, 3, 1), 67),
          depthwise(padded_square(2, 5, 5, 4, 2), 64)})
      for (int repeat = 0; repeat < 3; ++repeat) run_case([&](Dice& dice) { work(dice, layer); });
  }

  static Matrix folded_bytes(const Epilogue& epilogue, const Matrix& sums, const Matrix& addend = {}) {
    return reference_requantizer(epilogue, sums, addend).value().low;
  }
};

TEST_P(ForeignLayer, TakesWeightsWithZeroPoints) {
  for_each_layer([&](Dice& dice, const Layer& layer) {
    const Problem problem(dice, layer, random_fill(dice), true);
    expect_epilogue(dice, problem, {.dtype = DType::i32});
    expect_epilogue(dice, problem, scaled_for(dice, problem.sums, foldable_epilogue(dice, false)));
    expect_range_of_the_run(dice, problem);
  });
}

TEST_P(ForeignLayer, RoundsBeforeItAdds) {
  for_each_layer([&](Dice& dice, const Layer& layer) {
    if (layer.is_depthwise()) return;
    const Problem problem(dice, layer, Fill::random);
    Epilogue whole = scaled_for(dice, problem.sums, foldable_epilogue(dice, false));
    const Quantization first = whole.output;
    Matrix levels = folded_bytes(whole, problem.sums);
    for (double& level : levels.values) level -= first.zero_point;
    Epilogue second = foldable_epilogue(dice, true);
    second.scale.assign(layer.outputs(), first.scale);
    second.bias.assign(layer.outputs(), 0);
    const Matrix addend = random_addend(dice, second, levels);

    whole.stages.push_back({Stage::Kind::round, first.scale, static_cast<float>(first.zero_point)});
    whole.stages.insert(whole.stages.end(), second.stages.begin(), second.stages.end());
    whole.addend = second.addend;
    whole.output = second.output;
    expect_bytes(dice, problem, whole, addend, {folded_bytes(second, levels, addend)});
  });
}

TEST_P(ForeignLayer, MapsItsBytes) {
  for_each_layer([&](Dice& dice, const Layer& layer) {
    Problem problem(dice, layer, Fill::random);
    const Epilogue epilogue = scaled_for(dice, problem.sums, foldable_epilogue(dice, false));
    for (const int64_t bounds : {int64_t{0}, int64_t{1}, layer.outputs()}) {
      ByteMap& map = problem.byte_map = {};
      while (bounds == 0 && map.table.size() < 256) map.table.push_back(static_cast<uint8_t>(dice.between(0, 255)));
      while (std::ssize(map.low) < bounds) {
        map.low.push_back(static_cast<uint8_t>(dice.between(0, 100)));
        map.high.push_back(static_cast<uint8_t>(dice.between(100, 255)));
      }
      Matrix bytes = folded_bytes(epilogue, problem.sums);
      for (int64_t index = 0; double& level : bytes.values) {
        const auto byte = static_cast<uint8_t>(level);
        const int64_t place = bounds > 1 ? index++ % bounds : 0;
        level = bounds == 0 ? map.table[byte] : std::clamp(byte, map.low[place], map.high[place]);
      }
      expect_bytes(dice, problem, epilogue, random_addend(dice, epilogue, bytes), {bytes});
    }
  });
}

INSTANTIATE_FOR_EACH_ISA(ForeignLayer);

}  // namespace
}  // namespace qfuse::kernels
