#include <cmath>

#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

DType created_type(Builder& b) {
  b.ignore({"ctx"});
  return computed_as(b.get<DType>("dtype", DType::f32));
}

/// A size that the file leaves open becomes 1, which its readers broadcast.
Value* full(Builder& b, double number) {
  Shape shape = b.get<Shape>("shape", {});
  std::ranges::replace(shape, follows_numpy(b) || b.symbol().numpy_shapes ? -1 : 0, 1);
  return filled(b, b.integers(shape), number, created_type(b));
}

Value* full_like(Builder& b, double number) {
  b.ignore({"ctx"});
  const Type& like = b.input()->type;
  return filled(b, b.sizes(like.shape), number, b.get<DType>("dtype", like.dtype));
}

int64_t repeats(Builder& b) {
  const auto count = b.get<int64_t>("repeat", 1);
  require(count >= 1, "repeat cannot be {}", count);
  return count;
}

/// start, start + step, ..., each `repeats` times.
Value* ramp(Builder& b, const Dim& length, double start, double step, DType dtype) {
  Value* x = positions(b, b.size(length));
  if (repeats(b) > 1) x = b.emit("Div", {x, b.size(repeats(b))});
  x = b.cast(x, dtype);
  if (step != 1) x = with_number(b, "Mul", x, step);
  return start == 0 ? x : with_number(b, "Add", x, start);
}

Value* arange(Builder& b) {
  const std::optional<double> stop = b.find<double>("stop");
  require(!b.flag("infer_range") || stop, "the attribute infer_range is not supported");
  const double start = stop ? b.get<double>("start") : 0;
  const double step = b.get<double>("step", 1);
  const double count = std::ceil((stop.value_or(b.get<double>("start")) - start) / step);
  require(count < 0x1p53, "a step of {} never reaches the end", step);
  return ramp(b, Dim(static_cast<int64_t>(std::max(count, 0.0))) * repeats(b), start, step, created_type(b));
}

Value* arange_like(Builder& b) {
  b.ignore({"ctx"});
  const Type& like = b.input()->type;
  const std::optional<int64_t> axis = b.find<int64_t>("axis");
  const Dims shape = axis ? Dims{like.shape[normalize_axis(*axis, like.rank())]} : like.shape;
  return b.reshape(ramp(b, product(shape), b.get<double>("start", 0), b.get<double>("step", 1), like.dtype), shape);
}

Value* linspace(Builder& b) {
  const auto count = b.get<int64_t>("num");
  require(count >= 0, "num cannot be {}", count);
  const auto start = b.get<double>("start");
  const int64_t steps = std::max<int64_t>(count - (b.flag("endpoint", true) ? 1 : 0), 1);
  return b.cast(ramp(b, count, start, (b.get<double>("stop") - start) / steps, DType::f64), created_type(b));
}

}  // namespace

Translations creation_translations() {
  return {
      {"_zeros _npi_zeros", single([](Builder& b) { return full(b, 0); })},
      {"_ones _npi_ones", single([](Builder& b) { return full(b, 1); })},
      {"_full _npi_full", single([](Builder& b) { return full(b, b.get<double>("value")); })},
      {"zeros_like _np_zeros_like", single([](Builder& b) { return full_like(b, 0); })},
      {"ones_like _np_ones_like", single([](Builder& b) { return full_like(b, 1); })},
      {"_npi_full_like", single([](Builder& b) { return full_like(b, b.get<double>("fill_value")); })},
      {"_arange _npi_arange", single(arange)},
      {"_contrib_arange_like _npx_arange_like", single(arange_like)},
      {"_linspace _npi_linspace", single(linspace)},
      {"shape_array _npx_shape_array", single([](Builder& b) { return b.sizes(b.input()->type.shape); })},
      {"size_array", single([](Builder& b) { return b.sizes({product(b.input()->type.shape)}); })},
  };
}

}  // namespace qfuse::mxnet
