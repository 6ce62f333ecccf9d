#include "kernels/attention.hpp"

#include <cmath>
#include <numeric>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

using Blind = Attending::Blind;

/// [batch, token, head, feature], which ends at a guard page.
struct Heads {
  Heads(Dice& dice, int64_t batch, int64_t tokens, int64_t heads, int64_t size)
      : values{DType::f32, batch * tokens, heads * size},
        memory(DType::f32, values.rows, values.channels, dice.one_of({0, 5}), 0),
        strides{tokens * memory.stride(), size, memory.stride(), 1},
        size(size) {
    for (int64_t row = 0; row < values.rows; ++row)
      for (const float largest = dice.real(0.5, 2); double& value : std::span(&values.at(row, 0), values.channels))
        value = dice.real(-largest, largest);
    memory.write(values);
  }

  float* data() const { return reinterpret_cast<float*>(memory.data()); }
  std::vector<double> at(int64_t sequence, int64_t head, int64_t token, bool rounded) const {
    const float* first = data() + sequence * strides[0] + head * strides[1] + token * strides[2];
    std::vector<double> features(first, first + size);
    float scale = 0;
    for (const double feature : features) scale = std::max(scale, static_cast<float>(std::abs(feature)) / 127);
    for (double& feature : features)
      if (rounded) feature = std::rint(static_cast<float>(feature) * (1 / scale)) * double{scale};
    return features;
  }

  Matrix values;
  GuardedRows memory;
  Attention::Strides strides;
  int64_t size;
};

struct Case {
  Case(Dice& dice, Attention given)
      : a(given),
        q(dice, a.batch, a.queries, a.attending.heads, a.key_size),
        k(dice, a.batch, a.keys, a.attending.key_heads, a.key_size),
        v(dice, a.batch, a.keys, a.attending.key_heads, a.value_size),
        out(dice, a.batch, a.queries, a.attending.heads, a.value_size),
        key_bias(dice.one_in(4) ? 0 : a.batch * a.keys),
        pair_bias(dice.one_in(3) ? a.attending.heads * a.queries * a.keys : 0) {
    for (float& bias : key_bias) bias = dice.one_in(4) ? -INFINITY : dice.real(-1, 1);
    for (float& bias : pair_bias) bias = dice.real(-2, 2);
    std::tie(a.query_strides, a.key_strides, a.value_strides, a.output_strides) =
        std::tie(q.strides, k.strides, v.strides, out.strides);
    a.key_bias_strides = {a.keys, 0, 0, 1};
    a.pair_bias_strides = {0, a.queries * a.keys, a.keys, 1};
  }

  Matrix run(Isa isa, int threads) {
    out.memory.clear();
    plan_attention(a, 1 << 30, isa,
                   threads)({q.data(), k.data(), v.data(), key_bias.empty() ? nullptr : key_bias.data(),
                             pair_bias.empty() ? nullptr : pair_bias.data(), nullptr, out.data()});
    EXPECT_TRUE(out.memory.surroundings_untouched());
    return out.memory.read();
  }

  std::vector<double> reference(int64_t sequence, int64_t head, int64_t query) const {
    const bool rounded = a.attending.rounding.has_value();
    const int64_t key_head = head * a.attending.key_heads / a.attending.heads;
    const std::vector<double> own = q.at(sequence, head, query, rounded);
    std::vector<double> weights(a.keys);
    for (int64_t key = 0; key < a.keys && (!a.attending.causal || key <= query + a.keys - a.queries); ++key) {
      const std::vector<double> other = k.at(sequence, key_head, key, rounded);
      weights[key] = std::exp(std::inner_product(own.begin(), own.end(), other.begin(), 0.0) * a.attending.scale +
                              (key_bias.empty() ? 0 : key_bias[sequence * a.keys + key]) +
                              (pair_bias.empty() ? 0 : pair_bias[(head * a.queries + query) * a.keys + key]));
    }
    const bool is_blind = std::ranges::max(weights) == 0;
    if (is_blind && a.attending.blind == Blind::zeros) return std::vector<double>(a.value_size);
    if (is_blind && a.attending.blind == Blind::mean_of_values) std::ranges::fill(weights, 1);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    std::vector<double> result(a.value_size);
    for (int64_t key = 0; key < a.keys; ++key)
      for (size_t feature = 0; const double value : v.at(sequence, key_head, key, rounded && !is_blind))
        result[feature++] += weights[key] / total * value;
    return result;
  }

  Attention a;
  Heads q, k, v, out;
  std::vector<float> key_bias, pair_bias;
};

class Attend : public KernelTest {
 protected:
  void check(int64_t queries, int64_t keys, int64_t key_size, int64_t value_size) {
    for (const bool rounds : {false, true})
      run_case([&](Dice& dice) {
        SCOPED_TRACE(std::format("{} x {} of {} and {}, rounds {}", queries, keys, key_size, value_size, rounds));
        const int64_t key_heads = dice.between(1, 2);
        const Attending attending{key_heads * dice.between(1, 2),
                                  key_heads,
                                  2 / std::sqrt(static_cast<float>(key_size)),
                                  dice.one_in(3),
                                  dice.one_of({Blind::nans, Blind::zeros, Blind::mean_of_values}),
                                  rounds ? std::optional(RowRounding{}) : std::nullopt};
        Case test(dice, {attending, dice.between(1, 2), queries, keys, key_size, value_size});
        const Matrix result = test.run(GetParam(), 1);
        for (int64_t row = 0; row < result.rows; ++row)
          for (int64_t head = 0, column = 0; head < attending.heads; ++head)
            for (const double expected : test.reference(row / queries, head, row % queries)) {
              const double actual = result.at(row, column++);
              ASSERT_EQ(std::isnan(actual), std::isnan(expected));
              // Probabilities of 15 bits, as shares of the largest of the values' scales.
              if (!std::isnan(expected)) ASSERT_NEAR(actual, expected, rounds ? 4e-4 : 4e-6);
            }
        const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
        ASSERT_TRUE(std::ranges::equal(test.run(GetParam(), 7).values, result.values, same));
      });
  }
};

TEST_P(Attend, MatchesAtTheEdgesOfBlocks) {
  for (const int64_t queries : {1, 3, 8, 17, 65})
    for (const int64_t keys : {1, 2, 7, 16, 33}) check(queries, keys, 16, 8);
}

TEST_P(Attend, MatchesForAnySizeOfHead) {
  for (const int64_t size : {1, 5, 26, 32, 64, 80}) {
    check(9, 11, size, size);
    check(9, 11, 8, size + 1);
  }
}

TEST_P(Attend, MatchesOnLongSequences) {
  check(300, 30, 8, 8);  // One head in several tasks.
  check(3, 1500, 8, 8);  // Sums in parts.
}

TEST_P(Attend, KeepsTheLargestSumsWithin32Bits) {
  run_case([&](Dice& dice) {
    Case test(dice, {{.scale = 0, .rounding = RowRounding{}}, 1, 1, 1100, 4, 4});
    test.key_bias = test.pair_bias = {};
    std::ranges::fill(test.v.values.values, -3);
    test.v.memory.write(test.v.values);
    for (const double actual : test.run(GetParam(), 1).values) ASSERT_NEAR(actual, -3, 1e-5);
  });
}

INSTANTIATE_FOR_EACH_ISA(Attend);

}  // namespace
}  // namespace qfuse::kernels
