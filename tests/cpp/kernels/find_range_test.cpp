#include "kernels/find_range.hpp"

#include <limits>

#include "kernels/kernel_tester.hpp"

namespace qfuse::kernels {
namespace {

using FindRange = testing::TestWithParam<Isa>;

TEST_P(FindRange, FindsTheEndsWhereverTheyAre) {
  Dice dice(1);
  for (const int64_t count : {3, 4, 7, 16, 31, 33, 64, 65, 129, 70'001}) {
    const GuardedRows memory(DType::f32, 1, count, 0, 0);
    const std::span<float> values(reinterpret_cast<float*>(memory.data()), count);
    for (const int64_t place : {int64_t{0}, count - 3, dice.between(0, count - 3)}) {
      for (float& value : values) value = dice.real(-1, 1);
      std::ranges::copy(std::array{-2.5F, std::numeric_limits<float>::quiet_NaN(), 7.0F}, values.begin() + place);
      for (const int threads : {1, 3}) {
        const auto [min, max] = find_range(values, GetParam(), threads);
        EXPECT_EQ(std::pair(min, max), std::pair(-2.5F, 7.0F)) << count << " values, the ends at " << place;
      }
    }
  }
}

TEST_P(FindRange, HoldsZero) {
  EXPECT_EQ(find_range(std::vector(100, 3.0F), GetParam(), 1).min, 0);
  EXPECT_EQ(find_range(std::vector(100, -3.0F), GetParam(), 1).max, 0);
}

INSTANTIATE_FOR_EACH_ISA(FindRange);

}  // namespace
}  // namespace qfuse::kernels
