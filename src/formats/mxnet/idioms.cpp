#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {

bool follows_numpy(const Builder& b) { return b.node().op.starts_with("_npi_") || b.node().op.starts_with("_np_"); }

Value* unless_scalar(Builder& b, Value* x) { return follows_numpy(b) ? x : padded_to_rank(b, x, 1); }

int64_t axis_of(Builder& b, const Value* x, std::string_view name, int64_t otherwise) {
  return normalize_axis(b.get<int64_t>(name, otherwise), x->type.rank());
}

int64_t axis_or_flatten(Builder& b, Value*& x, std::optional<int64_t> axis) {
  if (!axis) x = flattened(b, x);
  return normalize_axis(axis.value_or(0), x->type.rank());
}

Value* with_number(Builder& b, std::string_view op, Value* x, double number) {
  return b.emit(op, {x, b.scalar_like(number, x)});
}

Value* truth(Builder& b, Value* x) {
  // Comparisons hand their results on as numbers.
  const Node* source = x->producer;
  const bool was_boolean = source && source->op.name() == "Cast" && source->input(0)->type.dtype == DType::boolean;
  return was_boolean ? source->input(0) : b.cast(x, DType::boolean);
}

Value* masked(Builder& b, Value* condition, Value* x, double otherwise) {
  return b.emit("Where", {condition, x, b.scalar_like(otherwise, x)});
}

Value* filled(Builder& b, Value* shape, double number, DType dtype) {
  return b.emit("ConstantOfShape", {shape}, {{"value", b.scalar(number, computed_as(dtype))->constant.reshaped({1})}});
}

Value* positions(Builder& b, Value* count) { return b.emit("Range", {b.size(0), count, b.size(1)}); }

Value* flattened(Builder& b, Value* x) { return b.reshape(x, {product(x->type.shape)}); }

Value* padded_to_rank(Builder& b, Value* x, int64_t rank) {
  Shape axes;
  for (int64_t axis = x->type.rank(); axis < rank; ++axis) axes.push_back(axis);
  return axes.empty() ? x : b.unsqueeze(x, axes);
}

Value* moved_axis(Builder& b, Value* x, int64_t from, int64_t to) {
  const int64_t rank = x->type.rank();
  from = normalize_axis(from, rank);
  Shape order = row_major(rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, rank), from);
  return b.transpose(x, order);
}

Value* flipped(Builder& b, Value* x, const Shape& axes) {
  Value* backward = b.integers(Shape(axes.size(), -1));
  Value* past_the_front = b.integers(Shape(axes.size(), std::numeric_limits<int64_t>::min()));
  return b.reshape(b.emit("Slice", {x, backward, past_the_front, b.integers(axes), backward}), x->type.shape);
}

Value* joined(Builder& b, Values parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : b.emit("Concat", std::move(parts), {{"axis", axis}});
}

}  // namespace qfuse::mxnet
