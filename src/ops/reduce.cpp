#include "ops/reduce.hpp"

#include <cmath>
#include <limits>

#include "base/strided.hpp"
#include "base/thread_budget.hpp"
#include "ops/checks.hpp"

namespace qfuse::ops {
namespace {

std::vector<int64_t> reduced_axes(std::vector<int64_t> listed, int64_t rank, int64_t noop_with_empty_axes) {
  return listed.empty() && !noop_with_empty_axes ? row_major(rank) : normalize_axes(std::move(listed), rank);
}

/// Floats are combined in double, and integers wrap around.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <class T, class Term = std::identity>
auto wide_sum(std::span<T> group, Term term = {}) {
  Wide<T> sum = 0;
  for (const T x : group) sum += term(x);
  return static_cast<std::conditional_t<std::is_floating_point_v<T>, double, int64_t>>(sum);
}

template <class T>
T reduce(reduction::Prod, std::span<T> group) {
  Wide<T> product = 1;
  for (const T x : group) product *= x;
  return static_cast<T>(product);
}

template <class T>
T reduce(reduction::L1, std::span<T> group) {
  return static_cast<T>(wide_sum(group, [](T x) { return x < T{0} ? -static_cast<Wide<T>>(x) : x; }));
}

template <class T>
T reduce(reduction::SumSquare, std::span<T> group) {
  return static_cast<T>(wide_sum(group, [](T x) { return static_cast<Wide<T>>(x) * x; }));
}

template <class T>
T reduce(reduction::L2, std::span<T> group) {
  double squares = 0;
  for (const T x : group) squares += static_cast<double>(x) * static_cast<double>(x);
  if constexpr (std::is_floating_point_v<T>) return static_cast<T>(std::sqrt(squares));
  return static_cast<T>(static_cast<int64_t>(std::min(std::sqrt(squares), 0x1p62)));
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
  for (const T x : group) largest = std::isnan(x) ? x : std::max(largest, x);
  return largest;
}

template <class T>
T reduce(reduction::Min, std::span<T> group) {
  using Limits = std::numeric_limits<T>;
  T smallest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  for (const T x : group) smallest = std::isnan(x) ? x : std::min(smallest, x);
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
std::vector<int64_t> Reduce<Kind>::axes(const Operands& in) const {
  return reduced_axes(in.has(1) ? in.integers(1) : Shape{}, in[0].rank(), noop_with_empty_axes);
}

template <class Kind>
Type Reduce<Kind>::infer(const Operands& in) const {
  constexpr bool takes_booleans = std::is_same_v<Kind, reduction::Max> || std::is_same_v<Kind, reduction::Min>;
  const Type& data = takes_booleans ? computable(in, 0) : numbers(in, 0);
  const std::vector<int64_t> listed = axes(in);
  Dims shape;
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    const bool reduced = std::ranges::count(listed, axis) > 0;
    if (!reduced || keepdims) shape.push_back(reduced ? 1 : data.shape[axis]);
  }
  return data.with_shape(std::move(shape));
}

/// Exporters count elements by the product of a shape.
template <class Kind>
std::optional<Dims> Reduce<Kind>::contents(const Operands& in) const {
  const std::optional<Dims>& list = in.fact(0).contents;
  if (!std::is_same_v<Kind, reduction::Prod> || !list || all_constant(*list) || noop_with_empty_axes)
    return std::nullopt;
  return Dims{product(*list)};
}

template <class Kind>
void Reduce<Kind>::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Shape listed = is_given(in, 1) ? in[1].to_vector<int64_t>() : Shape{};
  const Tensor groups = grouped(in[0], reduced_axes(listed, in[0].rank(), noop_with_empty_axes));
  const int64_t width = groups.size() / out[0].size();
  share_out(out[0].size(), width, [&](Range share) {
    with_type(groups.dtype(), [&]<class T>(T) {
      const std::span<T> elements = groups.elements<T>();
      const std::span<T> results = out[0].elements<T>();
      for (int64_t group = share.begin; group < share.end; ++group)
        results[group] = reduce(Kind{}, elements.subspan(width * group, width));
    });
  });
}

template struct Reduce<reduction::Mean>;
template struct Reduce<reduction::Sum>;
template struct Reduce<reduction::Max>;
template struct Reduce<reduction::Min>;
template struct Reduce<reduction::Prod>;
template struct Reduce<reduction::L1>;
template struct Reduce<reduction::L2>;
template struct Reduce<reduction::SumSquare>;

}  // namespace qfuse::ops
