#include "base/strided.hpp"

#include <gtest/gtest.h>

#include <cstring>
#include <random>

namespace qfuse {
namespace {

/// Where each element lies, in row-major order, by the definition of strides.
std::vector<int64_t> addresses(const Layout& layout) {
  std::vector<int64_t> result(layout.size(), layout.offset);
  for (int64_t element = 0; element < layout.size(); ++element)
    for (int64_t axis = layout.rank() - 1, rest = element; axis >= 0; rest /= layout.shape[axis--])
      result[element] += rest % layout.shape[axis] * layout.strides[axis];
  return result;
}

class Strided : public testing::Test {
 protected:
  int64_t pick(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  Shape random_shape(int64_t max_rank, int64_t max_size) {
    Shape shape(pick(0, max_rank));
    for (int64_t& size : shape) size = pick(0, 3) == 0 ? 1 : pick(1, max_size);
    return shape;
  }

  /// A view of `shape` into a larger buffer, with its axes in any order and some of them stepped or reversed.
  std::pair<Layout, int64_t> random_view(const Shape& shape) {
    Shape whole = shape;
    std::vector<int64_t> steps(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      steps[axis] = std::array{1, 1, 1, 1, 2, -1}[pick(0, 5)];
      whole[axis] = shape[axis] * std::abs(steps[axis]) + pick(0, 4) / 4;
    }
    AxisOrder order = row_major(std::ssize(shape));
    if (pick(0, 1)) std::ranges::shuffle(order, random_);
    Layout layout = Layout::dense(whole, order);
    for (int64_t axis = 0; axis < layout.rank(); ++axis)
      layout = layout.sliced(axis, steps[axis] < 0 ? whole[axis] - 1 : 0, shape[axis], steps[axis]);
    return {layout, element_count(whole)};
  }

  Shape random_factors(int64_t count) {
    Shape shape;
    while (count > 1) {
      const int64_t size = pick(1, count);
      if (count % size == 0) count /= shape.emplace_back(size);
    }
    return shape;
  }

  std::mt19937_64 random_{1};
};

TEST_F(Strided, ReshapeSucceedsExactlyWhereStridesExist) {
  for (int trial = 0; trial < 5000; ++trial) {
    const Layout layout = random_view(random_shape(4, 4)).first;
    const std::vector<int64_t> expected = addresses(layout);
    // The only strides that could work are the distances to the first neighbour along each axis.
    Layout candidate = Layout::dense(random_factors(layout.size()));
    candidate.offset = layout.offset;
    for (int64_t& stride : candidate.strides) stride = expected[stride % layout.size()] - expected[0];

    const std::optional<Layout> reshaped = layout.reshaped(candidate.shape);
    ASSERT_EQ(reshaped.has_value(), addresses(candidate) == expected) << "trial " << trial;
    if (reshaped) ASSERT_EQ(addresses(*reshaped), expected) << "trial " << trial;
  }
}

TEST_F(Strided, CopyMatchesAnIndexLoopAndTouchesNothingElse) {
  for (int trial = 0; trial < 600; ++trial) {
    Shape shape = trial % 6 == 0 ? random_shape(2, 300) : random_shape(4, 9);
    if (trial % 50 == 1) shape.push_back(0);
    const int64_t width = int64_t{1} << pick(0, 3);
    auto [from, source_size] = random_view(shape);
    const auto [to, target_size] = random_view(shape);
    if (trial % 5 == 0 && !shape.empty()) from = from.sliced(0, 0, 1).broadcast_to(shape);
    std::vector<std::byte> source(source_size * width);
    for (std::byte& byte : source) byte = static_cast<std::byte>(random_());
    std::vector<std::byte> expected(target_size * width, std::byte{0xA5});
    std::vector<std::byte> actual = expected;

    const std::vector<int64_t> reads = addresses(from);
    const std::vector<int64_t> writes = addresses(to);
    for (size_t i = 0; i < reads.size(); ++i)
      std::memcpy(&expected[writes[i] * width], &source[reads[i] * width], width);
    StridedCopy(from, to, width, static_cast<int>(pick(1, 3)))(source.data(), actual.data());
    ASSERT_TRUE(actual == expected) << "trial " << trial;
  }
}

}  // namespace
}  // namespace qfuse
