#include <utility>

#include "formats/mxnet/idioms.hpp"
#include "ops/checks.hpp"

namespace qfuse::mxnet {
namespace {

Value* slice(Builder& b) {
  using Limits = std::numeric_limits<int64_t>;
  const Bounds begins = b.get<Bounds>("begin", {});
  const Bounds ends = b.get<Bounds>("end", {});
  const Bounds strides = b.get<Bounds>("step", {});
  const auto at = [](const Bounds& bounds, size_t axis) { return axis < bounds.size() ? bounds[axis] : std::nullopt; };
  Shape starts, stops, axes, steps;
  for (size_t axis = 0; axis < std::max({begins.size(), ends.size(), strides.size()}); ++axis) {
    const int64_t step = at(strides, axis).value_or(1);
    const int64_t start = at(begins, axis).value_or(step > 0 ? 0 : -1);
    if (step == 1 && start == 0 && !at(ends, axis)) continue;
    starts.push_back(start);
    stops.push_back(at(ends, axis).value_or(step > 0 ? Limits::max() : Limits::min()));
    axes.push_back(static_cast<int64_t>(axis));
    steps.push_back(step);
  }
  if (axes.empty()) return b.input();
  return b.emit("Slice", {b.input(), b.integers(starts), b.integers(stops), b.integers(axes), b.integers(steps)});
}

/// A slice whose bounds must lie inside the axis, so that its size has a formula.
Value* slice_within(Builder& b, Value* x, int64_t axis, const Dim& begin, const Dim& end) {
  Dims shape = x->type.shape;
  for (const Dim& room : {begin, end - begin, shape[axis] - end})
    require(!room.is_constant() || room.value() >= 0, "axis {} of {} has no range from {} to {}", axis, x->type, begin,
            end);
  shape[axis] = end - begin;
  return b.reshape(b.slice(x, axis, begin, end), shape);
}

Value* slice_axis(Builder& b) {
  const int64_t axis = normalize_axis(b.get<int64_t>("axis"), b.input()->type.rank());
  const Dim& size = b.input()->type.shape[axis];
  const auto from_front = [&](int64_t bound) { return bound < 0 ? size + bound : bound; };
  const std::optional<int64_t> end = b.find<int64_t>("end");
  return slice_within(b, b.input(), axis, from_front(b.get<int64_t>("begin")), end ? from_front(*end) : size);
}

Value* slice_like(Builder& b) {
  Value* x = b.input(0);
  const Type& like = b.input(1)->type;
  for (const int64_t axis : ops::normalize_axes(b.get<Shape>("axes", row_major(x->type.rank())), x->type.rank()))
    x = slice_within(b, x, axis, 0, like.shape[normalize_axis(axis, like.rank())]);
  return x;
}

/// The second input as indices into an axis of `size`.
Value* indices_into(Builder& b, const Dim& size, std::string_view mode) {
  Value* indices = b.cast(b.input(1), DType::i64);
  if (mode == "clip") return b.emit("Clip", {indices, b.size(0), b.size(size - 1)});
  return mode == "wrap" ? b.emit("Mod", {indices, b.size(size)}) : indices;
}

Value* take(Builder& b) {
  const int64_t axis = axis_of(b, b.input(), "axis", 0);
  Value* indices = indices_into(b, b.input()->type.shape[axis], b.choice("mode", {"clip", "wrap", "raise"}));
  return b.emit("Gather", {b.input(), indices}, {{"axis", axis}});
}

Value* pick(Builder& b) {
  Value* x = b.input();
  const int64_t axis = axis_of(b, x, "axis", -1);
  Dims shape = x->type.shape;
  Value* indices = indices_into(b, std::exchange(shape[axis], 1), b.choice("mode", {"clip", "wrap"}));
  Value* picked = b.emit("GatherElements", {x, b.reshape(indices, shape)}, {{"axis", axis}});
  return b.flag("keepdims") ? picked : unless_scalar(b, b.squeeze(picked, {axis}));
}

/// MXNet lists an index's coordinates along the first axis, and ONNX along the last.
Value* coordinates(Builder& b) { return moved_axis(b, b.cast(b.input(1), DType::i64), 0, -1); }

Value* scatter(Builder& b) {
  Value* zeros = filled(b, b.integers(b.get<Shape>("shape")), 0, b.input()->type.dtype);
  return b.emit("ScatterND", {zeros, coordinates(b), b.input()});
}

/// ONNX's OneHot would count a negative index from the end.
Value* one_hot(Builder& b) {
  Value* indices = b.unsqueeze(b.cast(b.input(), DType::i64), {b.input()->type.rank()});
  Value* hot = b.emit("Equal", {indices, positions(b, b.size(b.get<int64_t>("depth")))});
  Value* on = b.scalar(b.get<double>("on_value", 1), computed_as(b.get<DType>("dtype", DType::f32)));
  return masked(b, hot, on, b.get<double>("off_value", 0));
}

auto triangle(std::string_view comparison) {
  return single([=](Builder& b) {
    Value* x = b.input();
    const auto along = [&](int64_t axis) {
      return positions(b, b.size(x->type.shape[normalize_axis(axis, x->type.rank())]));
    };
    Value* diagonals = b.emit("Sub", {along(-1), b.unsqueeze(along(-2), {1})});
    return masked(b, b.emit(comparison, {diagonals, b.size(b.get<int64_t>("k", 0))}), x, 0);
  });
}

Value* gather(Builder& b) {
  Value* slices = b.emit("GatherND", {b.input(), coordinates(b)});
  require(slices->type.has_rank, "the first size of its indices must be fixed");
  return slices;
}

}  // namespace

Translations indexing_translations() {
  return {
      {"slice crop _npx_slice _npi_slice", single(slice)},
      {"slice_axis", single(slice_axis)},
      {"slice_like _npx_slice_like", single(slice_like)},
      {"take _npi_take", single(take)},
      {"pick batch_take choose_element_0index _npx_pick", single(pick)},
      {"gather_nd _npi_gather_nd _npx_gather_nd", single(gather)},
      {"scatter_nd", single(scatter)},
      {"one_hot _npx_one_hot", single(one_hot)},
      {"_npi_tril", triangle("LessOrEqual")},
      {"_npi_triu", triangle("GreaterOrEqual")},
  };
}

}  // namespace qfuse::mxnet
