#include "graph/dim.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace qfuse {
namespace {

Dim symbol(int64_t axis) { return Dim(Symbol{0, axis, std::string(1, static_cast<char>('a' + axis))}); }

/// A formula, and what plain arithmetic gives for it.
struct Expression {
  Dim formula;
  int64_t value;
};

Expression random_expression(std::mt19937& random, const Shape& sizes, int depth) {
  if (depth == 0) {
    const auto choice = static_cast<int64_t>(random() % 16);
    return choice < 8 ? Expression{symbol(choice % 3), sizes[choice % 3]} : Expression{choice - 10, choice - 10};
  }
  const Expression a = random_expression(random, sizes, depth - 1);
  const Expression b = random_expression(random, sizes, static_cast<int>(random() % depth));
  const uint32_t operation = random() % 6;
  if (operation == 0) return {a.formula - b.formula, a.value - b.value};
  if (operation == 1) return {a.formula * b.formula, a.value * b.value};
  if (operation == 2 || b.value == 0) return {a.formula + b.formula, a.value + b.value};
  return {floor_div(a.formula, b.formula), std::llround(std::floor(static_cast<double>(a.value) / b.value))};
}

TEST(Dim, AgreesWithIntegerArithmetic) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    Shape sizes(3);
    for (int64_t& size : sizes) size = static_cast<int64_t>(random() % 12);
    const auto [formula, value] = random_expression(random, sizes, 1 + trial % 4);
    if (!formula.has_formula()) continue;
    ASSERT_EQ(formula.substitute([&](const Symbol& size) { return sizes[size.axis]; }).value(), value)
        << to_string(formula);
    ASSERT_TRUE(value >= 0 || !formula.never_negative()) << to_string(formula);
  }
}

TEST(Dim, EqualFormulasCompareEqual) {
  const Dim a = symbol(0);
  const Dim b = symbol(1);
  EXPECT_TRUE((a + b) * (a - b) == a * a - b * b);
  EXPECT_TRUE(floor_div(a * b * 6 + b * 6, b * 3) == a * 2 + 2);
  EXPECT_TRUE(ceil_div(ceil_div(a, 2), 2) == ceil_div(a, 4));
  EXPECT_TRUE(floor_div(a - 1, 2) + 1 == ceil_div(a, 2));
  EXPECT_FALSE(floor_div(a, 2) * 2 == a);
}

TEST(Dim, UnknownEqualsOnlyItself) {
  const Dim unknown = Dim::unknown();
  EXPECT_TRUE(unknown + 1 - unknown == 1);
  EXPECT_FALSE(unknown == Dim::unknown());
  EXPECT_FALSE(never_equal(unknown, 3));
  EXPECT_FALSE(unknown.has_formula());
  EXPECT_THROW(unknown.value(), Error);
}

TEST(Dim, RefusesOverflowAndDivisionByZero) {
  EXPECT_THROW(Dim(int64_t{1} << 62) * 2, Error);
  EXPECT_THROW(floor_div(symbol(0), 0), Error);
}

TEST(Dim, BroadcastsAsNumPyDoes) {
  const Dim a = symbol(0);
  EXPECT_TRUE(broadcast({a, 1, a}, {4, 3}) == (Dims{a, 4, 3}));
  EXPECT_FALSE(broadcast({a}, {symbol(1)})[0].has_formula());
  EXPECT_THROW(broadcast({2}, {3}), Error);
}

}  // namespace
}  // namespace qfuse
