#include "formats/mxnet/idioms.hpp"
#include "ops/checks.hpp"

namespace qfuse::mxnet {
namespace {

/// All axes, unless some are listed. Only NumPy tells an empty list from None.
Shape reduced_axes(Builder& b, std::string_view name = "axis") {
  const int64_t rank = b.input()->type.rank();
  const Shape listed = ops::normalize_axes(b.get<Shape>(name, {}), rank);
  const bool excludes = b.flag("exclude");
  Shape axes = row_major(rank);
  if (!listed.empty() || (follows_numpy(b) && b.has(name) && b.node().attributes.find(name)->second != "None"))
    std::erase_if(axes, [&](int64_t axis) { return (std::ranges::count(listed, axis) > 0) == excludes; });
  return axes;
}

Value* reduce(Builder& b, std::string_view op, Value* x, const Shape& axes, bool keeps_axes) {
  if (axes.empty()) return x;
  return unless_scalar(b, b.emit(op, {x, b.integers(axes)}, {{"keepdims", int64_t{keeps_axes}}}));
}

Value* reduce(Builder& b, std::string_view op, Value* x) {
  require(!b.find<double>("initial"), "the attribute initial is not supported");
  return reduce(b, op, x, reduced_axes(b), b.flag("keepdims"));
}

/// The input in the type that it is added up in.
Value* summands(Builder& b) {
  const DType own = b.input()->type.dtype;
  return b.cast(b.input(), b.get<DType>("dtype", own == DType::boolean ? DType::i64 : own));
}

Value* averaged(Builder& b) {
  const DType own = b.input()->type.dtype;
  return b.cast(b.input(), b.get<DType>("dtype", follows_numpy(b) && !is_float(own) ? DType::f32 : own));
}

auto reduction(std::string_view op, Value* (*operand)(Builder&) = [](Builder& b) { return b.input(); }) {
  return single([=](Builder& b) { return reduce(b, op, operand(b)); });
}

auto skipping_nan(std::string_view op, double neutral) {
  return single([=](Builder& b) {
    return reduce(b, op, masked(b, b.emit("Equal", {b.input(), b.input()}), b.input(), neutral));
  });
}

auto logical(std::string_view op) {
  return single([=](Builder& b) { return truth(b, reduce(b, op, b.cast(truth(b, b.input()), DType::i32))); });
}

Value* norm(Builder& b) {
  const auto order = b.get<int64_t>("ord", 2);
  require(order == 1 || order == 2, "ord must be 1 or 2, not {}", order);
  Value* x = b.cast(b.input(), b.get<DType>("out_dtype", b.input()->type.dtype));
  return reduce(b, order == 1 ? "ReduceL1" : "ReduceL2", x);
}

Value* variance(Builder& b, Value* x, const Shape& axes) {
  Value* deviation = b.emit("Sub", {x, reduce(b, "ReduceMean", x, axes, true)});
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x->type.shape[axis];
  Value* sum = reduce(b, "ReduceSum", b.emit("Mul", {deviation, deviation}), axes, b.flag("keepdims"));
  return b.emit("Div", {sum, b.cast(b.size(count - b.get<int64_t>("ddof", 0)), x->type.dtype)});
}

Value* numpy_variance(Builder& b) { return variance(b, averaged(b), reduced_axes(b)); }

Values moments(Builder& b) {
  const Shape axes = reduced_axes(b, "axes");
  return {reduce(b, "ReduceMean", b.input(), axes, b.flag("keepdims")), variance(b, b.input(), axes)};
}

Value* cumulative_sum(Builder& b) {
  Value* x = summands(b);
  const int64_t axis = axis_or_flatten(b, x, b.find<int64_t>("axis"));
  return b.emit("CumSum", {x, b.size(axis)});
}

Value* place_of(Builder& b, std::string_view op, std::optional<int64_t> axis) {
  Value* x = b.input();
  const Type& type = b.input()->type;
  const bool keeps_axes = b.flag("keepdims");
  const int64_t along = axis_or_flatten(b, x, axis);
  Value* place = b.emit(op, {x}, {{"axis", along}, {"keepdims", int64_t{keeps_axes}}});
  place = keeps_axes ? padded_to_rank(b, place, type.rank()) : unless_scalar(b, place);
  return follows_numpy(b) ? place : b.cast(place, type.dtype);
}

struct Ranking {
  /// Flattened, if there was no axis.
  Value* data;
  int64_t axis;
  Value* values;
  Value* indices;
};

/// The first `count` elements in order, or all of them if it is not positive.
Ranking ranking(Builder& b, int64_t count, bool ascends) {
  Value* x = b.input();
  const int64_t axis = axis_or_flatten(b, x, b.has("axis") ? b.find<int64_t>("axis") : -1);
  const Values top = b.emit_all("TopK", {x, b.sizes({count > 0 ? count : x->type.shape[axis]})},
                                {{"axis", axis}, {"largest", int64_t{!b.flag("is_ascend", ascends)}}});
  return {x, axis, top[0], top[1]};
}

Values top(Builder& b) {
  const Ranking best = ranking(b, b.get<int64_t>("k", 1), false);
  const DType index_type = b.get<DType>("dtype", DType::f32);
  const std::string wanted = b.choice("ret_typ", {"indices", "value", "both", "mask"});
  if (wanted == "value") return {best.values};
  if (wanted == "indices") return {b.cast(best.indices, index_type)};
  if (wanted == "both") return {best.values, b.cast(best.indices, index_type)};
  const auto like = [&](const Value* x, double number) {
    return filled(b, b.sizes(x->type.shape), number, x->type.dtype);
  };
  Value* mask =
      b.emit("ScatterElements", {like(best.data, 0), best.indices, like(best.values, 1)}, {{"axis", best.axis}});
  return {b.reshape(mask, b.input()->type.shape)};
}

}  // namespace

Translations reduction_translations() {
  return {
      {"sum sum_axis _np_sum _npi_sum", reduction("ReduceSum", summands)},
      {"prod _np_prod _np_product _npi_prod", reduction("ReduceProd", summands)},
      {"mean _npi_mean", reduction("ReduceMean", averaged)},
      {"max max_axis _np_max _np_amax _npi_max _npi_amax", reduction("ReduceMax")},
      {"min min_axis _np_min _np_amin _npi_min _npi_amin", reduction("ReduceMin")},
      {"nansum", skipping_nan("ReduceSum", 0)},
      {"nanprod", skipping_nan("ReduceProd", 1)},
      {"_np_all _npi_all", logical("ReduceMin")},
      {"_np_any _np_sometrue _npi_any", logical("ReduceMax")},
      {"norm _npx_norm", single(norm)},
      {"moments", moments},
      {"_npi_var", single(numpy_variance)},
      {"_npi_std", single([](Builder& b) { return b.emit("Sqrt", {numpy_variance(b)}); })},
      {"cumsum _np_cumsum _npi_cumsum", single(cumulative_sum)},
      {"argmax _npi_argmax", single([](Builder& b) { return place_of(b, "ArgMax", b.find<int64_t>("axis")); })},
      {"argmin _npi_argmin", single([](Builder& b) { return place_of(b, "ArgMin", b.find<int64_t>("axis")); })},
      {"argmax_channel", single([](Builder& b) { return place_of(b, "ArgMax", 1); })},
      {"topk _npx_topk", top},
      {"sort _npi_sort", single([](Builder& b) { return ranking(b, 0, true).values; })},
      {"argsort _npi_argsort",
       single([](Builder& b) { return b.cast(ranking(b, 0, true).indices, b.get<DType>("dtype", DType::f32)); })},
  };
}

}  // namespace qfuse::mxnet
