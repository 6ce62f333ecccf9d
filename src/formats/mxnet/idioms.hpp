#pragma once

#include "formats/mxnet/translations.hpp"

// Short runs of ONNX nodes that the tensor operators share.
namespace qfuse::mxnet {

template <class List>
List followed_by(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Whether the operator is one of the NumPy front end's, whose results may be booleans or have no axes.
bool follows_numpy(const Builder& b);
/// The other operators give a list of one element where NumPy gives a scalar.
Value* unless_scalar(Builder& b, Value* x);

/// The attribute `name` as one of the axes of `x`, counted from the front.
int64_t axis_of(Builder& b, const Value* x, std::string_view name, int64_t otherwise);
/// For an optional axis: flattens `x` and gives 0 if there is none.
int64_t axis_or_flatten(Builder& b, Value*& x, std::optional<int64_t> axis);

/// `op` of `x` and a number of the same type.
Value* with_number(Builder& b, std::string_view op, Value* x, double number);
/// Whether each element is not zero.
Value* truth(Builder& b, Value* x);
/// `x` where `condition` holds, else a number.
Value* masked(Builder& b, Value* condition, Value* x, double otherwise);

Value* filled(Builder& b, Value* shape, double number, DType dtype);
/// 0, 1, ..., count - 1, as int64.
Value* positions(Builder& b, Value* count);
Value* flattened(Builder& b, Value* x);
/// Appends axes of size 1 up to `rank`.
Value* padded_to_rank(Builder& b, Value* x, int64_t rank);
Value* moved_axis(Builder& b, Value* x, int64_t from, int64_t to);
Value* flipped(Builder& b, Value* x, const Shape& axes);
Value* joined(Builder& b, Values parts, int64_t axis);

}  // namespace qfuse::mxnet
