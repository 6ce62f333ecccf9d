#include <cmath>

#include "formats/mxnet/idioms.hpp"
#include "ops/checks.hpp"

namespace qfuse::mxnet {
namespace {

using Formula = std::function<Value*(Builder&, Value*, Value*)>;

/// What an operator asks of its inputs' type, under NumPy's rules.
enum class Kind { arithmetic, division, comparison };

/// As in MXNet's NumPy, where a float of any width outranks the integers.
DType promoted(DType a, DType b) {
  if (a == b || b == DType::boolean) return a;
  if (a == DType::boolean) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (size_of(a) == size_of(b)) return size_of(a) == 1 ? DType::i32 : DType::i64;
  return size_of(a) > size_of(b) ? a : b;
}

/// A size of 1 passes, since it also stands for one that _zeros left open.
void expect_same_shape(Builder& b, const Value* x, const Value* y) {
  b.expect_rank(y, x->type.rank());
  for (int64_t axis = 0; axis < x->type.rank(); ++axis)
    if (x->type.shape[axis] != 1 && y->type.shape[axis] != 1)
      b.expect(y->type.shape[axis], x->type.shape[axis], formatted("the size of axis {}", axis));
}

std::pair<Value*, Value*> two_tensors(Builder& b, Kind kind) {
  Value* x = b.input(0);
  Value* y = b.input(1);
  if (!follows_numpy(b)) {
    ops::require_same_elements(x->type, y->type);
    if (!b.node().op.starts_with("broadcast_")) expect_same_shape(b, x, y);
    return {x, y};
  }
  DType dtype = promoted(x->type.dtype, y->type.dtype);
  if (kind == Kind::division && !is_float(dtype)) dtype = DType::f32;
  return {b.cast(x, dtype), b.cast(y, dtype)};
}

/// The number takes the tensor's type, but for what NumPy's rules promote.
std::pair<Value*, Value*> tensor_and_number(Builder& b, Kind kind) {
  const auto number = b.get<double>("scalar");
  const bool whole = b.flag("is_int", true) && number == std::trunc(number);
  Value* x = b.input();
  if (follows_numpy(b) && !is_float(x->type.dtype)) {
    if (kind == Kind::comparison && !whole)
      x = b.cast(x, DType::f64);
    else if (kind == Kind::division || (!whole && b.symbol().version >= 20000))
      x = b.cast(x, DType::f32);
    else if (x->type.dtype == DType::boolean)
      x = b.cast(x, DType::i64);
  }
  Value* y = b.scalar_like(number, x);
  const std::string& op = b.node().op;
  if (op.starts_with("_r") || op.starts_with("_R") || op.starts_with("_npi_r")) return {y, x};
  return {x, y};
}

/// The operator's name tells whether it takes two tensors or a number, and on which side.
auto binary(const Formula& formula, Kind kind = Kind::arithmetic) {
  return single([=](Builder& b) {
    const bool has_number = b.node().op.ends_with("_scalar") || b.node().op.ends_with("Scalar");
    const auto [x, y] = has_number ? tensor_and_number(b, kind) : two_tensors(b, kind);
    Value* result = formula(b, x, y);
    return follows_numpy(b) ? result : b.cast(result, x->type.dtype);
  });
}

Formula is(std::string_view op) {
  return [=](Builder& b, Value* x, Value* y) { return b.emit(op, {x, y}); };
}

auto comparison(std::string_view op) { return binary(is(op), Kind::comparison); }

auto logical(std::string_view op) {
  return binary([=](Builder& b, Value* x, Value* y) { return b.emit(op, {truth(b, x), truth(b, y)}); },
                Kind::comparison);
}

Value* not_equal(Builder& b, Value* x, Value* y) { return b.emit("Not", {b.emit("Equal", {x, y})}); }

/// It has the divisor's sign, and is 0 for a divisor of 0.
Value* modulo(Builder& b, Value* x, Value* y) {
  Value* divides = truth(b, y);
  if (!is_float(x->type.dtype)) return b.emit("Mod", {x, masked(b, divides, y, 1)});
  Value* rest = b.emit("Mod", {x, y}, {{"fmod", 1}});
  Value* opposed = with_number(b, "Less", b.emit("Mul", {rest, b.emit("Sign", {y})}), 0);
  return masked(b, divides, b.emit("Where", {opposed, b.emit("Add", {rest, y}), rest}), 0);
}

Value* hypotenuse(Builder& b, Value* x, Value* y) {
  return b.emit("Sqrt", {b.emit("Add", {b.emit("Mul", {x, x}), b.emit("Mul", {y, y})})});
}

Value* add_all(Builder& b) {
  Value* sum = b.input();
  for (size_t i = 1; i < b.inputs().size(); ++i) {
    expect_same_shape(b, sum, b.input(i));
    sum = b.emit("Add", {sum, b.input(i)});
  }
  return sum;
}

Value* where(Builder& b) {
  Value* condition = truth(b, b.input(0));
  Value* x = b.input(1);
  expect_same_shape(b, x, b.input(2));
  // A list selects rows.
  if (condition->type.rank() == 1) condition = padded_to_rank(b, condition, x->type.rank());
  expect_same_shape(b, x, condition);
  return b.emit("Where", {condition, x, b.input(2)});
}

Value* select(Builder& b, Value* x, Value* y) {
  const DType dtype = promoted(x->type.dtype, y->type.dtype);
  return b.emit("Where", {truth(b, b.input(0)), b.cast(x, dtype), b.cast(y, dtype)});
}

Value* number_beside(Builder& b) { return b.scalar_like(b.get<double>("scalar", 0), b.input(1)); }

Value* select_numbers(Builder& b) {
  Value* x = b.scalar(b.get<double>("x", 0), DType::f32);
  return select(b, x, b.scalar(b.get<double>("y", 0), DType::f32));
}

/// Gives all floats the widest type among them, or the narrowest.
Values cast_alike(Builder& b) {
  b.ignore({"num_outputs"});
  const DType preferred = b.flag("cast_narrow") ? DType::f32 : DType::f64;
  Values values = b.inputs();
  if (std::ranges::any_of(values, [&](const Value* x) { return x->type.dtype == preferred; }))
    for (Value*& x : values)
      if (is_float(x->type.dtype)) x = b.cast(x, preferred);
  return values;
}

Value* change_storage(Builder& b) {
  b.choice("stype", {"default", "csr", "row_sparse"});
  return b.input();
}

}  // namespace

Translations elementwise_translations() {
  return {
      {"elemwise_add _Plus _plus _add broadcast_add broadcast_plus _plus_scalar _PlusScalar _npi_add _npi_add_scalar",
       binary(is("Add"))},
      {"elemwise_sub _Minus _minus _sub broadcast_sub broadcast_minus _minus_scalar _MinusScalar _rminus_scalar "
       "_RMinusScalar _npi_subtract _npi_subtract_scalar _npi_rsubtract_scalar",
       binary(is("Sub"))},
      {"elemwise_mul _Mul _mul broadcast_mul _mul_scalar _MulScalar _npi_multiply _npi_multiply_scalar",
       binary(is("Mul"))},
      {"elemwise_div _Div _div broadcast_div _div_scalar _DivScalar _rdiv_scalar _RDivScalar _npi_true_divide "
       "_npi_true_divide_scalar _npi_rtrue_divide_scalar",
       binary(is("Div"), Kind::division)},
      {"_mod _Mod broadcast_mod _mod_scalar _ModScalar _rmod_scalar _RModScalar _npi_mod _npi_mod_scalar "
       "_npi_rmod_scalar",
       binary(modulo)},
      {"_power _Power broadcast_power _power_scalar _PowerScalar _rpower_scalar _RPowerScalar _npi_power "
       "_npi_power_scalar _npi_rpower_scalar",
       binary(is("Pow"))},
      {"_maximum _Maximum broadcast_maximum _maximum_scalar _MaximumScalar _npi_maximum _npi_maximum_scalar",
       binary(is("Max"))},
      {"_minimum _Minimum broadcast_minimum _minimum_scalar _MinimumScalar _npi_minimum _npi_minimum_scalar",
       binary(is("Min"))},
      {"_hypot _Hypot broadcast_hypot _hypot_scalar _HypotScalar _npi_hypot _npi_hypot_scalar",
       binary(hypotenuse, Kind::division)},
      {"_equal _Equal broadcast_equal _equal_scalar _EqualScalar _npi_equal _npi_equal_scalar", comparison("Equal")},
      {"_not_equal _Not_Equal broadcast_not_equal _not_equal_scalar _NotEqualScalar _npi_not_equal "
       "_npi_not_equal_scalar",
       binary(not_equal, Kind::comparison)},
      {"_greater _Greater broadcast_greater _greater_scalar _GreaterScalar _npi_greater _npi_greater_scalar",
       comparison("Greater")},
      {"_greater_equal _Greater_Equal broadcast_greater_equal _greater_equal_scalar _GreaterEqualScalar "
       "_npi_greater_equal _npi_greater_equal_scalar",
       comparison("GreaterOrEqual")},
      {"_lesser _Lesser broadcast_lesser _lesser_scalar _LesserScalar _npi_less _npi_less_scalar", comparison("Less")},
      {"_lesser_equal _Lesser_Equal broadcast_lesser_equal _lesser_equal_scalar _LesserEqualScalar _npi_less_equal "
       "_npi_less_equal_scalar",
       comparison("LessOrEqual")},
      {"_logical_and _Logical_And broadcast_logical_and _logical_and_scalar _LogicalAndScalar _npi_logical_and "
       "_npi_logical_and_scalar",
       logical("And")},
      {"_logical_or _Logical_Or broadcast_logical_or _logical_or_scalar _LogicalOrScalar _npi_logical_or "
       "_npi_logical_or_scalar",
       logical("Or")},
      {"_logical_xor _Logical_Xor broadcast_logical_xor _logical_xor_scalar _LogicalXorScalar _npi_logical_xor "
       "_npi_logical_xor_scalar",
       logical("Xor")},
      {"add_n ElementWiseSum _npx_add_n", single(add_all)},
      {"where", single(where)},
      {"_npi_where", single([](Builder& b) { return select(b, b.input(1), b.input(2)); })},
      {"_npi_where_lscalar", single([](Builder& b) { return select(b, number_beside(b), b.input(1)); })},
      {"_npi_where_rscalar", single([](Builder& b) { return select(b, b.input(1), number_beside(b)); })},
      {"_npi_where_scalar2", single(select_numbers)},
      {"Cast cast amp_cast _npi_cast _npx_cast _npi_amp_cast",
       single([](Builder& b) { return b.cast(b.input(), b.get<DType>("dtype")); })},
      {"amp_multicast _npi_amp_multicast", cast_alike},
      {"cast_storage", single(change_storage)},
  };
}

}  // namespace qfuse::mxnet
