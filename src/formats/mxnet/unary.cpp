#include <numbers>

#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

using Formula = Value* (*)(Builder&, Value*);

constexpr double infinity = std::numeric_limits<double>::infinity();

auto formula(Formula function) {
  return single([=](Builder& b) { return function(b, b.input()); });
}

auto is(std::string_view op) {
  return single([=](Builder& b) { return b.emit(op, {b.input()}); });
}

auto scaled(std::string_view op, double factor) {
  return single(
      [=](Builder& b) { return with_number(b, "Mul", op.empty() ? b.input() : b.emit(op, {b.input()}), factor); });
}

auto rounding(Formula function) {
  return single([=](Builder& b) { return is_float(b.input()->type.dtype) ? function(b, b.input()) : b.input(); });
}

/// For those whose results near zero float32 would lose.
auto in_float64(Formula function) {
  return single([=](Builder& b) { return b.cast(function(b, b.cast(b.input(), DType::f64)), b.input()->type.dtype); });
}

Value* square(Builder& b, Value* x) { return b.emit("Mul", {x, x}); }

Value* cube_root(Builder& b, Value* x) {
  return b.emit("Mul", {b.emit("Sign", {x}), with_number(b, "Pow", b.emit("Abs", {x}), 1.0 / 3)});
}

Value* truncate(Builder& b, Value* x) {
  return b.emit("Where", {with_number(b, "Less", x, 0), b.emit("Ceil", {x}), b.emit("Floor", {x})});
}

/// The nearest whole number, where ONNX would send halves to the even one.
Value* nearest(Builder& b, Value* x, Value* for_halves) {
  Value* even = b.emit("Round", {x});
  return b.emit("Where", {with_number(b, "Equal", b.emit("Abs", {b.emit("Sub", {x, even})}), 0.5), for_halves, even});
}

Value* round_away(Builder& b, Value* x) {
  return nearest(b, x, b.emit("Add", {x, with_number(b, "Mul", b.emit("Sign", {x}), 0.5)}));
}

Value* round_to_even(Builder& b, Value* x) {
  require(b.get<int64_t>("decimals", 0) == 0, "the attribute decimals must be 0");
  return is_float(x->type.dtype) ? b.emit("Round", {x}) : x;
}

Value* smooth_l1(Builder& b, Value* x) {
  const double sigma = b.get<double>("scalar", 1);
  const double bend = 1 / (sigma * sigma);
  Value* magnitude = b.emit("Abs", {x});
  return b.emit("Where", {with_number(b, "Greater", magnitude, bend), with_number(b, "Sub", magnitude, bend / 2),
                          with_number(b, "Mul", square(b, x), 0.5 / bend)});
}

Value* logical_not(Builder& b, Value* x) {
  return b.cast(b.emit("Not", {truth(b, x)}), follows_numpy(b) ? DType::boolean : x->type.dtype);
}

Value* divide_by_root_of_width(Builder& b, Value* x) {
  const Dim& width = x->type.shape[normalize_axis(-1, x->type.rank())];
  return b.emit("Div", {x, b.emit("Sqrt", {b.cast(b.size(width), x->type.dtype)})});
}

}  // namespace

Translations unary_translations() {
  using std::numbers::pi;
  return {
      {"relu _npx_relu", is("Relu")},
      {"sigmoid _npx_sigmoid", is("Sigmoid")},
      {"softsign", is("Softsign")},
      {"abs _npi_abs _npi_absolute", is("Abs")},
      {"negative _npi_negative", is("Neg")},
      {"sign _npi_sign _contrib_sign_ste", is("Sign")},
      {"reciprocal _npi_reciprocal", is("Reciprocal")},
      {"square _npi_square", formula(square)},
      {"sqrt _npi_sqrt", is("Sqrt")},
      {"rsqrt", formula([](Builder& b, Value* x) { return b.emit("Reciprocal", {b.emit("Sqrt", {x})}); })},
      {"cbrt _npi_cbrt", formula(cube_root)},
      {"rcbrt", formula([](Builder& b, Value* x) { return b.emit("Reciprocal", {cube_root(b, x)}); })},
      {"exp _npi_exp", is("Exp")},
      {"expm1 _npi_expm1",
       in_float64([](Builder& b, Value* x) { return with_number(b, "Sub", b.emit("Exp", {x}), 1); })},
      {"log _npi_log", is("Log")},
      {"log2 _npi_log2", scaled("Log", std::numbers::log2e)},
      {"log10 _npi_log10", scaled("Log", std::numbers::log10e)},
      {"log1p _npi_log1p",
       in_float64([](Builder& b, Value* x) { return b.emit("Log", {with_number(b, "Add", x, 1)}); })},
      {"erf _npx_erf", is("Erf")},
      {"sin _npi_sin", is("Sin")},
      {"cos _npi_cos", is("Cos")},
      {"tan _npi_tan", is("Tan")},
      {"arcsin _npi_arcsin", is("Asin")},
      {"arccos _npi_arccos", is("Acos")},
      {"arctan _npi_arctan", is("Atan")},
      {"sinh _npi_sinh", is("Sinh")},
      {"cosh _npi_cosh", is("Cosh")},
      {"tanh _npi_tanh", is("Tanh")},
      {"arcsinh _npi_arcsinh", is("Asinh")},
      {"arccosh _npi_arccosh", is("Acosh")},
      {"arctanh _npi_arctanh", is("Atanh")},
      {"degrees _npi_degrees", scaled({}, 180 / pi)},
      {"radians _npi_radians", scaled({}, pi / 180)},
      {"floor _npi_floor", rounding([](Builder& b, Value* x) { return b.emit("Floor", {x}); })},
      {"ceil _npi_ceil", rounding([](Builder& b, Value* x) { return b.emit("Ceil", {x}); })},
      {"trunc fix _npi_trunc _npi_fix", rounding(truncate)},
      {"round _contrib_round_ste", rounding(round_away)},
      {"rint _npi_rint", rounding([](Builder& b, Value* x) { return nearest(b, x, b.emit("Floor", {x})); })},
      {"_npi_around", formula(round_to_even)},
      {"smooth_l1 _npx_smooth_l1", formula(smooth_l1)},
      {"logical_not _npi_logical_not", formula(logical_not)},
      {"_npi_isnan", formula([](Builder& b, Value* x) { return b.emit("Not", {b.emit("Equal", {x, x})}); })},
      {"_npi_isinf",
       formula([](Builder& b, Value* x) { return with_number(b, "Equal", b.emit("Abs", {x}), infinity); })},
      {"_npi_isfinite",
       formula([](Builder& b, Value* x) { return with_number(b, "Less", b.emit("Abs", {x}), infinity); })},
      {"_contrib_div_sqrt_dim", formula(divide_by_root_of_width)},
  };
}

}  // namespace qfuse::mxnet
