#include "ops/reduce.hpp"

#include <limits>

#include "base/strided.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

std::vector<int64_t> reduced_axes(std::vector<int64_t> listed, int64_t rank, int64_t noop_with_empty_axes) {
  return listed.empty() && !noop_with_empty_axes ? row_major(rank) : normalize_axes(std::move(listed), rank);
}

/// Floats add up in double, and integers wrap around.
template <class T>
auto wide_sum(std::span<T> group) {
  constexpr bool floating = std::is_floating_point_v<T>;
  std::conditional_t<floating, double, uint64_t> sum = 0;
  for (const T x : group) sum += x;
  return static_cast<std::conditional_t<floating, double, int64_t>>(sum);
}

template <class T>
T reduce(reduction::Sum, std::span<T> group) {
  return static_cast<T>(wide_sum(group));
}

template <class T>
T reduce(reduction::Mean, std::span<T> group) {
  return group.empty() ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(wide_sum(group) / std::ssize(group));
}

template <class T>
T reduce(reduction::Max, std::span<T> group) {
  using Limits = std::numeric_limits<T>;
  T largest = Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::lowest();
  for (const T x : group) largest = std::max(largest, x);
  return largest;
}

template <class T>
T reduce(reduction::Min, std::span<T> group) {
  using Limits = std::numeric_limits<T>;
  T smallest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  for (const T x : group) smallest = std::min(smallest, x);
  return smallest;
}

/// The elements in an order in which those that are reduced together are neighbours.
Tensor grouped(const Tensor& data, const std::vector<int64_t>& axes) {
  AxisOrder order = row_major(data.rank());
  std::ranges::stable_partition(order, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  const Layout layout = Layout::dense(data.shape()).transposed(order);
  return layout.is_dense() ? data : gather_elements(data, layout);
}

}  // namespace

template <class Kind>
Type Reduce<Kind>::infer(const Operands& in) const {
  constexpr bool takes_booleans = std::is_same_v<Kind, reduction::Max> || std::is_same_v<Kind, reduction::Min>;
  const Type& data = takes_booleans ? computable(in, 0) : numbers(in, 0);
  const auto axes = reduced_axes(in.has(1) ? in.integers(1) : Shape{}, data.rank(), noop_with_empty_axes);
  Dims shape;
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    const bool reduced = std::ranges::count(axes, axis) > 0;
    if (!reduced || keepdims) shape.push_back(reduced ? 1 : data.shape[axis]);
  }
  return data.with_shape(std::move(shape));
}

template <class Kind>
void Reduce<Kind>::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Shape listed = in.size() > 1 && in[1] ? in[1].to_vector<int64_t>() : Shape{};
  const Tensor groups = grouped(in[0], reduced_axes(listed, in[0].rank(), noop_with_empty_axes));
  const int64_t width = groups.size() / out[0].size();
  with_type(groups.dtype(), [&]<class T>(T) {
    const std::span<T> elements = groups.elements<T>();
    for (int64_t group = 0; T& result : out[0].elements<T>())
      result = reduce(Kind{}, elements.subspan(width * group++, width));
  });
}

template struct Reduce<reduction::Mean>;
template struct Reduce<reduction::Sum>;
template struct Reduce<reduction::Max>;
template struct Reduce<reduction::Min>;

}  // namespace qfuse::ops
