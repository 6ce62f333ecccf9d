#include "ops/shape.hpp"

#include <limits>

#include "base/arithmetic.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// Exporters write this, or more, for "to the end".
constexpr int64_t beyond_any_size = std::numeric_limits<int32_t>::max();

struct AxisSlice {
  int64_t axis;
  Dim start;
  Dim count;
  int64_t step;
};

int64_t clamp_index(int64_t index, int64_t size, int64_t lowest, int64_t highest) {
  return std::min(std::max(index < 0 ? index + size : index, lowest), highest);
}

AxisSlice constant_slice(int64_t axis, int64_t size, int64_t start, int64_t end, int64_t step) {
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t last = step > 0 ? size : size - 1;
  start = clamp_index(start, size, 0, last);
  end = clamp_index(end, size, step > 0 ? 0 : -1, last);
  return {axis, start, std::max<int64_t>(0, ceil_div(end - start, step)), step};
}

/// A slice's bound counted from the front, where that does not depend on the sizes. It may still lie past the end.
std::optional<Dim> from_front(const Dim& bound, const Dim& size) {
  if (bound.is_constant() && bound.value() >= beyond_any_size) return size;
  if (bound.is_constant() && bound.value() <= -beyond_any_size) return 0;
  if (bound == size || bound.never_negative()) return bound;
  if (bound.is_constant() && (size + bound).never_negative()) return size + bound;
  return std::nullopt;
}

Dim symbolic_count(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (!step.is_constant() || step.value() < 0) return Dim::unknown();
  const std::optional<Dim> first = from_front(start, size);
  const std::optional<Dim> past = from_front(end, size);
  // A table of positions that is cut to a sequence's length gives all of that length, or an unknown share of it.
  if (first == 0 && past && step == 1 && !past->is_constant() && size.is_constant() && size.value() > 1)
    return floor_div(*past, Dim::unknown());
  if (!first || !past || (past != 0 && !(size - *past).never_negative())) return Dim::unknown();
  const Dim count = ceil_div(*past - *first, Dim(std::min(step.value(), beyond_any_size)));
  return count == size || count.never_negative() ? count : Dim::unknown();
}

/// Only the counts mean anything unless all sizes and bounds are constant.
std::vector<AxisSlice> slices_of(const Dims& shape, const Operands& in) {
  const Dims starts = in.sizes(1);
  const Dims ends = in.sizes(2);
  const std::vector<int64_t> axes = axes_or_first(in, 3, std::ssize(starts));
  const Dims steps = in.has(4) ? in.sizes(4) : Dims(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "starts, ends, axes and steps must have the same length");
  std::vector<AxisSlice> slices;
  for (size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step cannot be 0");
    const Dim& size = shape[axes[i]];
    if (all_constant({size, starts[i], ends[i], steps[i]}))
      slices.push_back(constant_slice(axes[i], size.value(), starts[i].value(), ends[i].value(), steps[i].value()));
    else
      slices.push_back({axes[i], Dim::unknown(), symbolic_count(size, starts[i], ends[i], steps[i]), 1});
  }
  return slices;
}

Dims listed_sizes(const ShapeOf& op, const Dims& shape) {
  const int64_t rank = std::ssize(shape);
  const int64_t first = clamp_index(op.start, rank, 0, rank);
  return {shape.begin() + first, shape.begin() + clamp_index(op.end.value_or(rank), rank, first, rank)};
}

}  // namespace

Type Reshape::infer(const Operands& in) const {
  const Type& data = in[0];
  const Dims requested = in.sizes(1);
  const auto require_fit = [&](bool fits) {
    if (!fits) fail("cannot reshape {} to {}", data, bracketed(requested));
  };
  require_fit(std::ranges::count(requested, -1) <= 1);
  Dims shape = requested;
  Dim* rest = nullptr;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (size == -1) {
      size = 1;
      rest = &size;
    } else if (size == 0 && !allowzero) {
      require_fit(axis < data.rank());
      size = data.shape[axis];
    } else if (!size.has_formula() && std::ranges::count(data.shape, size) == 0) {
      size = Dim::unknown();  // It may turn out to be -1, and so not the size itself.
    }
    require_fit(!size.is_constant() || size.value() >= 0);
  }
  if (rest) {
    require_fit(product(shape) != 0);
    *rest = floor_div(product(data.shape), product(shape));
  }
  require_fit(!never_equal(product(data.shape), product(shape)));
  return data.with_shape(std::move(shape));
}

Type Flatten::infer(const Operands& in) const {
  const std::span<const Dim> shape = in[0].shape;
  const int64_t split = axis == in[0].rank() ? axis : normalize_axis(axis, in[0].rank());
  return in[0].with_shape({product(shape.first(split)), product(shape.subspan(split))});
}

Type Squeeze::infer(const Operands& in) const {
  const Type& data = in[0];
  const std::vector<int64_t> axes = axes_or_first(in, 1, 0);
  if (axes.empty() && !all_constant(data.shape)) return Type::unranked(data.dtype);
  Dims shape;
  for (int64_t axis = 0; const Dim& size : data.shape) {
    if (axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0)
      require(!never_equal(size, 1), "cannot squeeze axis {} of {}", axis, data);
    else
      shape.push_back(size);
    ++axis;
  }
  return data.with_shape(std::move(shape));
}

Type Unsqueeze::infer(const Operands& in) const {
  std::vector<int64_t> axes = in.integers(1);
  axes = normalize_axes(axes, in[0].rank() + std::ssize(axes));
  std::ranges::sort(axes);
  Type type = in[0];
  for (const int64_t axis : axes) type.shape.insert(type.shape.begin() + axis, 1);
  return type;
}

std::vector<int64_t> Transpose::permutation(int64_t rank) const {
  AxisOrder axes = row_major(rank);
  if (!perm) return {axes.rbegin(), axes.rend()};
  if (!std::ranges::is_permutation(*perm, axes)) fail("{} is no permutation of {} axes", bracketed(*perm), rank);
  return *perm;
}

Type Transpose::infer(const Operands& in) const {
  Dims shape;
  for (const int64_t axis : permutation(in[0].rank())) shape.push_back(in[0].shape[axis]);
  return in[0].with_shape(std::move(shape));
}

Layout Transpose::view(const Layout& input, const Operands&) const {
  return input.transposed(permutation(input.rank()));
}

Type Slice::infer(const Operands& in) const {
  Type type = in[0];
  for (const AxisSlice& slice : slices_of(in[0].shape, in)) type.shape[slice.axis] = slice.count;
  return type;
}

std::optional<Dims> Slice::contents(const Operands& in) const {
  const std::optional<Dims>& list = in.fact(0).contents;
  if (!list) return std::nullopt;
  const std::vector<AxisSlice> slices = slices_of(in[0].shape, in);
  if (slices.empty()) return list;
  if (!slices[0].start.is_constant()) return std::nullopt;
  Dims picked;
  for (int64_t i = 0; i < slices[0].count.value(); ++i)
    picked.push_back(list->at(slices[0].start.value() + i * slices[0].step));
  return picked;
}

Layout Slice::view(const Layout& input, const Operands& in) const {
  Layout layout = input;
  for (const AxisSlice& slice : slices_of(to_dims(input.shape), in))
    layout = layout.sliced(slice.axis, slice.start.value(), slice.count.value(), slice.step);
  return layout;
}

Type Expand::infer(const Operands& in) const { return in[0].with_shape(broadcast(in[0].shape, in.sizes(1))); }

Layout Expand::view(const Layout& input, const Operands& in) const {
  return input.broadcast_to(to_shape(infer(in).shape));
}

Type ShapeOf::infer(const Operands& in) const { return {DType::i64, {std::ssize(listed_sizes(*this, in[0].shape))}}; }

std::optional<Dims> ShapeOf::contents(const Operands& in) const { return listed_sizes(*this, in[0].shape); }

void ShapeOf::evaluate(Tensors in, Tensors out) const {
  std::ranges::copy(to_shape(listed_sizes(*this, to_dims(in[0].shape()))), out[0].elements<int64_t>().begin());
}

Type Size::infer(const Operands&) const { return {DType::i64, {}}; }

std::optional<Dims> Size::contents(const Operands& in) const { return Dims{product(in[0].shape)}; }

void Size::evaluate(Tensors in, Tensors out) const { out[0].elements<int64_t>()[0] = in[0].size(); }

Type ConstantOfShape::infer(const Operands& in) const {
  require_one_element(type_of(value), "the value");
  if (!in.deciding(0) && !all_constant(in[0].shape)) return Type::unranked(value.dtype());
  return {value.dtype(), in.sizes(0)};
}

std::optional<Dims> ConstantOfShape::contents(const Operands& in) const {
  const std::optional<Dims> element = Fact::of(value).contents;
  const Dim count = product(in.sizes(0));
  if (!element || !count.is_constant() || count.value() > longest_size_list) return std::nullopt;
  return Dims(count.value(), element->front());
}

void ConstantOfShape::evaluate(Tensors, Tensors out) const { fill(out[0], value); }

}  // namespace qfuse::ops
