#include "formats/mxnet/idioms.hpp"
#include "ops/checks.hpp"

namespace qfuse::mxnet {
namespace {

// More than any network has, and few enough to make a node for each.
constexpr int64_t most_parts = 1 << 16;

Value* expanded(Builder& b, Value* x, const Dims& shape) {
  if (shape == x->type.shape) return x;
  ops::require_broadcasts_to(x->type, shape, "the input");
  return b.reshape(b.emit("Expand", {x, b.sizes(shape)}), shape);
}

/// Joins parts whose other sizes agree. Outside NumPy's rules, a constant's 1 may be a size that _zeros left open.
Value* join_parts(Builder& b, Values parts, int64_t axis) {
  const auto computed = std::ranges::find_if(parts, [](const Value* part) { return !part->constant; });
  const Type first = (computed == parts.end() ? parts[0] : *computed)->type;
  for (Value*& part : parts) {
    b.expect_rank(part, first.rank());
    ops::require_same_elements(first, part->type);
    Dims shape = part->type.shape;
    for (int64_t other = 0; other < first.rank(); ++other) {
      if (other == axis) continue;
      if (part->constant && shape[other] == 1 && !b.symbol().numpy_shapes) shape[other] = first.shape[other];
      b.expect(shape[other], first.shape[other], formatted("the size of axis {}", other));
    }
    part = expanded(b, part, shape);
  }
  return joined(b, std::move(parts), axis);
}

Value* concat(Builder& b) {
  const std::string_view name = b.has("axis") ? "axis" : "dim";
  const std::optional<int64_t> axis = b.has(name) ? b.find<int64_t>(name) : follows_numpy(b) ? 0 : 1;
  const int64_t along = axis ? normalize_axis(*axis, b.input()->type.rank()) : 0;
  Values parts = b.inputs();
  require(!parts.empty(), "it has no inputs");
  if (!axis)
    for (Value*& part : parts) part = flattened(b, part);
  return join_parts(b, std::move(parts), along);
}

Value* stack(Builder& b) {
  const int64_t axis = normalize_axis(b.get<int64_t>("axis", 0), b.input()->type.rank() + 1);
  Values parts = b.inputs();
  for (Value*& part : parts) part = b.unsqueeze(part, {axis});
  return join_parts(b, std::move(parts), axis);
}

int64_t part_count(Builder& b, std::string_view name) {
  const auto count = b.get<int64_t>(name);
  require(count >= 1 && count <= most_parts, "{} cannot be {}", name, count);
  return count;
}

Values split_into(Builder& b, int64_t axis, const Dims& sizes) {
  Values parts = b.emit_all("Split", {b.input(), b.sizes(sizes)}, {{"axis", axis}});
  if (b.flag("squeeze_axis"))
    for (Value*& part : parts) part = b.squeeze(part, {axis});
  return parts;
}

Values split_evenly(Builder& b) {
  const int64_t axis = axis_of(b, b.input(), "axis", 1);
  const int64_t count = part_count(b, "num_outputs");
  const Dim& size = b.input()->type.shape[axis];
  if (!b.flag("squeeze_axis")) return split_into(b, axis, Dims(count, floor_div(size, Dim(count))));
  b.expect(size, count, "the size of the split axis");
  return split_into(b, axis, Dims(count, 1));
}

Values split_at(Builder& b) {
  const int64_t axis = axis_of(b, b.input(), "axis", 1);
  const Dim& size = b.input()->type.shape[axis];
  const Shape starts = b.get<Shape>("indices", {});
  Dims sizes;
  if (b.get<int64_t>("sections", 0) > 0) {
    // The first parts take what is left over.
    const int64_t count = part_count(b, "sections");
    for (int64_t i = count - 1; i >= 0; --i) sizes.push_back(floor_div(size + i, Dim(count)));
  } else {
    require(!starts.empty() && starts[0] == 0 && std::ranges::is_sorted(starts), "the indices must rise from 0");
    for (size_t i = 0; i < starts.size(); ++i)
      sizes.push_back((i + 1 < starts.size() ? starts[i + 1] : size) - starts[i]);
  }
  return split_into(b, axis, sizes);
}

Value* transpose(Builder& b) {
  const int64_t rank = b.input()->type.rank();
  const Shape all = row_major(rank);
  const Shape axes = ops::normalize_axes(b.get<Shape>("axes", {all.rbegin(), all.rend()}), rank);
  b.expect_rank(b.input(), std::ssize(axes));
  return b.transpose(b.input(), axes);
}

Value* swap_axes(Builder& b) {
  Shape order = row_major(b.input()->type.rank());
  const int64_t first = axis_of(b, b.input(), "dim1", 0);
  const int64_t second = axis_of(b, b.input(), "dim2", 0);
  std::swap(order[first], order[second]);
  return b.transpose(b.input(), order);
}

Value* move_axes(Builder& b) {
  const int64_t rank = b.input()->type.rank();
  const Shape from = ops::normalize_axes(b.get<Shape>("source"), rank);
  const Shape to = ops::normalize_axes(b.get<Shape>("destination"), rank);
  require(from.size() == to.size(), "source and destination must have the same length");
  Shape rest = row_major(rank);
  std::erase_if(rest, [&](int64_t axis) { return std::ranges::count(from, axis) > 0; });
  Shape order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (const int64_t axis : rest) *std::ranges::find(order, -1) = axis;
  return b.transpose(b.input(), order);
}

Value* tile(Builder& b) {
  Value* x = b.input();
  Shape counts = b.get<Shape>("reps", {});
  if (const int64_t missing = std::ssize(counts) - x->type.rank(); missing > 0) x = b.unsqueeze(x, row_major(missing));
  counts.insert(counts.begin(), x->type.rank() - std::ssize(counts), 1);
  return counts == Shape(counts.size(), 1) ? x : b.emit("Tile", {x, b.integers(counts)});
}

Value* repeat(Builder& b) {
  const Shape counts = b.get<Shape>("repeats");
  require(counts.size() == 1 && counts[0] >= 0, "repeats must be one count, not {}", bracketed(counts));
  Value* x = b.input();
  const int64_t axis = axis_or_flatten(b, x, b.find<int64_t>("axis"));
  Shape spread(x->type.rank() + 1, 1);
  spread[axis + 1] = counts[0];
  Dims shape = x->type.shape;
  shape[axis] = shape[axis] * counts[0];
  return b.reshape(b.emit("Expand", {b.unsqueeze(x, {axis + 1}), b.integers(spread)}), shape);
}

Value* flip(Builder& b) {
  const int64_t rank = b.input()->type.rank();
  return flipped(b, b.input(), ops::normalize_axes(b.get<Shape>("axis", row_major(rank)), rank));
}

Value* broadcast_to(Builder& b) {
  const Dims& own = b.input()->type.shape;
  Dims shape = to_dims(b.get<Shape>("shape", {}));
  const int64_t keep = follows_numpy(b) ? -2 : 0;
  for (size_t back = 1; back <= std::min(own.size(), shape.size()); ++back)
    if (Dim& size = shape[shape.size() - back]; size == keep) size = own[own.size() - back];
  return expanded(b, b.input(), shape);
}

Value* broadcast_axes(Builder& b, const Shape& axes, const Dims& sizes) {
  require(axes.size() == sizes.size(), "{} axes cannot take {} sizes", axes.size(), sizes.size());
  Dims shape = b.input()->type.shape;
  for (size_t i = 0; i < axes.size(); ++i) shape[normalize_axis(axes[i], std::ssize(shape))] = sizes[i];
  return expanded(b, b.input(), shape);
}

Value* broadcast_like(Builder& b) {
  const Type& like = b.input(1)->type;
  Dims sizes;
  for (const int64_t axis : b.get<Shape>("rhs_axes", row_major(like.rank())))
    sizes.push_back(like.shape[normalize_axis(axis, like.rank())]);
  return broadcast_axes(b, b.get<Shape>("lhs_axes", row_major(b.input()->type.rank())), sizes);
}

auto by_blocks(std::string_view op) {
  return single([=](Builder& b) { return b.emit(op, {b.input()}, {{"blocksize", b.get<int64_t>("block_size")}}); });
}

}  // namespace

Translations shape_translations() {
  return {
      {"Concat concat _npi_concatenate", single(concat)},
      {"stack _npi_stack", single(stack)},
      {"SliceChannel split _npx_slice_channel", split_evenly},
      {"_split_v2 _npi_split _npi_array_split", split_at},
      {"transpose _np_transpose _npi_transpose", single(transpose)},
      {"SwapAxis swapaxes _npi_swapaxes", single(swap_axes)},
      {"_np_moveaxis _npi_moveaxis", single(move_axes)},
      {"tile _npi_tile", single(tile)},
      {"repeat _np_repeat _npi_repeat _npi_repeats", single(repeat)},
      {"reverse flip _npi_flip", single(flip)},
      {"broadcast_to _npi_broadcast_to _np_broadcast_to", single(broadcast_to)},
      {"broadcast_axis broadcast_axes", single([](Builder& b) {
         return broadcast_axes(b, b.get<Shape>("axis", {}), to_dims(b.get<Shape>("size", {})));
       })},
      {"broadcast_like _npx_broadcast_like", single(broadcast_like)},
      {"depth_to_space", by_blocks("DepthToSpace")},
      {"space_to_depth", by_blocks("SpaceToDepth")},
  };
}

}  // namespace qfuse::mxnet
