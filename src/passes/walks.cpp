#include "passes/walks.hpp"

#include <cstring>
#include <ranges>

#include "ops/checks.hpp"
#include "ops/internal.hpp"
#include "ops/movement.hpp"
#include "ops/shape.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;
using Runs = Walk::Runs;

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

/// Where a Slice or a part of a Split lies in its input, if it cuts only axes of a fixed size.
std::optional<Layout> cut_of(const Value* output) {
  const Node& node = *output->producer;
  const Dims& whole = node.input(0)->type.shape;
  Shape shape;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Dim& size = output->type.shape[axis];
    if (size != whole[axis] && !all_constant({size, whole[axis]})) return std::nullopt;
    // Steps of 1 leave an axis of unchanged size alone, so any size can stand in for it.
    shape.push_back(whole[axis].is_constant() ? whole[axis].value() : 1);
  }
  if (!std::ranges::all_of(node.inputs | std::views::drop(1), is_constant_or_absent)) return std::nullopt;
  const Layout dense = Layout::dense(shape);
  if (const auto* split = node.op.as<Split>()) {
    const int64_t axis = normalize_axis(split->axis, dense.rank());
    Dim start;
    for (auto part = node.outputs.begin(); *part != output; ++part) start = start + (*part)->type.shape[axis];
    if (!all_constant({start, whole[axis]})) return std::nullopt;
    return dense.sliced(axis, start.value(), output->type.shape[axis].value());
  }
  if (node.input(4) && std::ranges::any_of(node.input(4)->constant.to_vector<int64_t>(), [](auto s) { return s != 1; }))
    return std::nullopt;
  return node.op.view(dense, node.operands(), {});
}

bool cut(std::vector<Runs>& axes, Dim& offset, const Value* output) {
  const std::optional<Layout> part = cut_of(output);
  if (!part || part->size() == 0) return false;
  int64_t starts = part->offset;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const int64_t start = starts / part->strides[axis];
    starts %= part->strides[axis];
    if (output->type.shape[axis] == output->producer->input(0)->type.shape[axis]) continue;
    if (axes[axis].size() != 1) return false;
    offset = offset + axes[axis][0].stride * start;
    axes[axis][0].count = part->shape[axis];
  }
  return true;
}

bool repeat(std::vector<Runs>& axes, const Dims& from, const Dims& to) {
  const size_t added = to.size() - from.size();
  axes.insert(axes.begin(), added, {});
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (axis < added || from[axis - added] == 1)
      axes[axis] = {{to[axis], 0}};
    else if (from[axis - added] != to[axis])
      return false;
  }
  return true;
}

bool is_same(const Tensor& a, const Tensor& b) {
  return a && b && type_of(a) == type_of(b) && std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

bool is_same(const Value* a, const Value* b) {
  return a == b || (a && b && a->type == b->type && is_same(a->constant, b->constant));
}

bool is_same(const Attribute& a, const Attribute& b) {
  const auto equals = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>)
      return is_same(value, std::get<T>(b.value));
    else
      return value == std::get<T>(b.value);
  };
  return a.name == b.name && std::visit(equals, a.value);
}

/// The first value before the root that passes the test.
template <class Test>
Value* find_earlier(const Match& m, const Test& test) {
  for (auto node = m.graph().nodes().begin(); node != m.root().position; ++node)
    for (Value* output : node->outputs)
      if (test(*output)) return output;
  return nullptr;
}

Value* with_shape(Match& m, const Op& op, Value* value, const Dims& shape) {
  if (value->type.shape == shape) return value;
  Value* result = emit_once(m, m.root(), op, {value, emit_sizes(m, shape)});
  result->type.shape = shape;
  return result;
}

}  // namespace

Walk Walk::dense(const Dims& shape) { return of({{{product(shape), 1}}}); }

Walk Walk::of(const std::vector<Runs>& axes, Dim offset) {
  Runs runs;
  for (const Runs& axis : axes)
    for (const Run& run : axis) {
      if (run.count == 1) continue;
      if (!runs.empty() && runs.back().stride == run.count * run.stride)
        runs.back() = {runs.back().count * run.count, run.stride};
      else
        runs.push_back(run);
    }
  return {std::move(runs), std::move(offset)};
}

std::optional<std::vector<Runs>> Walk::by_axis(const Dims& shape) const {
  std::vector<Runs> axes(shape.size());
  Runs left = runs;
  for (size_t axis = shape.size(); axis-- > 0;)
    for (Dim size = shape[axis]; size != 1;) {
      if (left.empty()) return std::nullopt;
      Run& last = left.back();
      if (const std::optional<Dim> more = exact_quotient(size, last.count)) {
        axes[axis].insert(axes[axis].begin(), last);
        left.pop_back();
        size = *more;
      } else if (const std::optional<Dim> rest = exact_quotient(last.count, size)) {
        axes[axis].insert(axes[axis].begin(), {size, last.stride});
        last = {*rest, last.stride * size};
        size = 1;
      } else {
        return std::nullopt;
      }
    }
  return left.empty() ? std::optional(axes) : std::nullopt;
}

std::optional<Walk> Walk::into(const Value* output) const {
  const Node& node = *output->producer;
  if (node.op.reshapes()) return *this;
  const Dims& shape = node.input(0)->type.shape;
  std::optional<std::vector<Runs>> axes = by_axis(shape);
  if (!axes) return std::nullopt;
  if (const auto* transpose = node.op.as<Transpose>()) {
    std::vector<Runs> moved;
    for (const int64_t axis : transpose->permutation(std::ssize(shape))) moved.push_back((*axes)[axis]);
    return of(moved, offset);
  }
  Dim start = offset;
  const bool follows = node.op.is<Expand>() ? repeat(*axes, shape, output->type.shape)
                                            : node.op.is<Slice, Split>() && cut(*axes, start, output);
  return follows ? std::optional(of(*axes, start)) : std::nullopt;
}

bool picks_elements(const Node& node) { return node.op.is<Split>() || (node.op.is_view() && !node.op.is<Planned>()); }

Value* emit_sizes(Match& m, const Dims& sizes) {
  if (all_constant(sizes)) return m.constant(Tensor::vector(to_shape(sizes)));
  const Type type{DType::i64, {std::ssize(sizes)}};
  if (Value* known = find_earlier(m, [&](const Value& other) { return other.contents == sizes && other.type == type; }))
    return known;
  if (std::ranges::all_of(sizes, &Dim::has_formula)) return m.emit(Sizes{type, sizes}, m.graph().inputs());
  if (sizes.size() > 1) {
    std::vector<Value*> parts;
    for (const Dim& size : sizes) parts.push_back(emit_sizes(m, {size}));
    return emit_once(m, m.root(), Concat{}, parts);
  }
  Value* owner = find_earlier(m, [&](const Value& other) { return std::ranges::count(other.type.shape, sizes[0]); });
  if (!owner) return emit_sizes(m, {-1});
  const int64_t axis = std::ranges::find(owner->type.shape, sizes[0]) - owner->type.shape.begin();
  return m.emit(ShapeOf{axis, axis + 1}, {owner});
}

Value* emit_reshape(Match& m, Value* value, const Dims& shape) { return with_shape(m, Reshape{1}, value, shape); }

Value* emit_expand(Match& m, Value* value, const Dims& shape) { return with_shape(m, Expand{}, value, shape); }

Value* emit_slice(Match& m, Value* value, int64_t axis, int64_t start, int64_t count) {
  if (value->type.shape[axis] == count) return value;
  return m.emit(Slice{}, {value, emit_sizes(m, {start}), emit_sizes(m, {start + count}), emit_sizes(m, {axis})});
}

Value* emit_once(Match& m, const Node& from, const Op& op, const std::vector<Value*>& inputs) {
  const auto same = [](const auto& a, const auto& b) { return is_same(a, b); };
  Value* known = find_earlier(m, [&](const Value& other) {
    const Node& node = *other.producer;
    return node.op.type() == op.type() && std::ranges::equal(node.inputs, inputs, same) &&
           std::ranges::equal(node.op.attributes(), op.attributes(), same);
  });
  return known ? known : m.emit(from, op, inputs);
}

}  // namespace qfuse::passes
