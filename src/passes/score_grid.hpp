#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/rewrite.hpp"

// Follows what attention adds to its scores back through broadcasts and index arithmetic.
namespace qfuse::passes {

/// The scores' axes: [batch, heads, queries, keys].
class ScoreGrid {
 public:
  /// A set of those, with a bit for each.
  using Axes = unsigned;
  static constexpr Axes batch = 1, heads = 2, queries = 4, keys = 8;

  /// A value as the scores see it.
  struct Spread {
    Value* value = nullptr;
    /// For each axis of the value, the grid's axes that it runs through, in their order. Without any, it stays at 0.
    std::vector<Axes> axes{};
    /// Set where there are no such axes: the value broadcasts to this shape, which the grid is a reshape of.
    std::optional<Dims> through{};

    /// The node that makes it, if that can be followed.
    const Node* node() const { return through ? nullptr : value->producer; }
    /// An input of an elementwise node.
    Spread input(size_t index) const;
  };

  enum class Truth : uint8_t { unknown, always, causal };

  explicit ScoreGrid(Dims shape) : shape_(std::move(shape)) {}
  const Dims& shape() const { return shape_; }

  /// For a value that broadcasts to the scores while they have this shape.
  Spread spread(Value* value, const Dims& scores) const;
  /// Goes back through the nodes that only repeat, reshape or pick elements in their order.
  Spread source(Spread spread) const;
  /// The number that it is everywhere.
  std::optional<float> uniform(const Spread& spread) const;
  /// Where it is nonzero, or else where it is zero.
  Truth truth(const Spread& spread, bool nonzero) const;
  /// The axes along which it may vary.
  Axes extent(const Spread& spread) const;
  /// Computes it with four axes, of which only those may be longer than 1.
  Value* emit(Match& m, const Spread& spread) const;

 private:
  /// An integer that is linear in the position.
  struct Line {
    std::array<Dim, 4> steps{};
    Dim start{};
    bool operator==(const Line&) const = default;
    Line plus(const Line& other, const Dim& factor) const;
  };

  Dim size(Axes axes) const;
  Line index(Axes axes) const;
  std::optional<Axes> axes_of(const std::optional<Line>& line, const Dim& size) const;
  std::optional<std::vector<Axes>> regroup(const Spread& spread, const Dims& shape) const;
  std::optional<Spread> looked_up(const Spread& spread) const;
  std::optional<Line> line(const Spread& spread, int depth = 0) const;
  std::optional<Line> fitted(const Spread& constant) const;
  Truth compared(const Spread& spread, bool nonzero) const;
  Truth tabulated(const Spread& spread, bool nonzero) const;
  bool is_rebuilt(const Spread& spread, int depth) const;
  std::optional<float> uniform(const Spread& spread, int depth) const;
  Axes extent(const Spread& spread, int depth) const;
  Value* emit(Match& m, const Spread& spread, int depth) const;

  Dims shape_;
};

/// For a constant whose last two axes hold all its elements: the d for which just those on or below diagonal d pass.
std::optional<int64_t> lower_triangle(const Tensor& constant, const std::function<bool(float)>& test);

}  // namespace qfuse::passes
