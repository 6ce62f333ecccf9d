#include "formats/mxnet/quantized_value.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace qfuse::mxnet {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float tiny = std::numeric_limits<float>::min();

std::optional<float> known(const Value* bound) {
  if (!bound->constant) return std::nullopt;
  require(bound->constant.size() == 1, "a bound of a quantized input is {}, not one number", bound->constant);
  return bound->constant.to_vector<float>()[0];
}

Value* bound(Builder& b, float number) { return b.constant(Tensor::vector(std::vector{number})); }

/// The real number that the highest integer stands for, without axes.
Value* magnitude(Builder& b, Value* min, Value* max) {
  return b.reshape(b.emit("Max", {b.emit("Abs", {min}), b.emit("Abs", {max})}), {});
}

/// That integer. Version 1.6 moved it by a half, but went on making stored tensors as before.
double full_scale(const Builder& b, DType dtype, bool is_stored) {
  require(is_8_bit_integer(dtype) || dtype == DType::i32, "a quantized input is {}", dtype);
  if (dtype == DType::i32) return std::numeric_limits<int32_t>::max();
  return (dtype == DType::u8 ? 255 : 127) + (b.symbol().version >= 10600 && !is_stored ? 0.5 : 0);
}

Values to_integers(Builder& b, QuantizedValue value, DType dtype) {
  if (known(value.max) == infinity) {
    value.max = b.reshape(b.emit("ReduceMax", {b.emit("Abs", {value.real})}), {1});
    if (dtype != DType::u8) value.min = b.emit("Neg", {value.max});
  }
  const auto number = [&](double x) { return b.scalar(x, DType::f32); };
  Value* share = b.emit("Div", {value.real, b.emit("Max", {magnitude(b, value.min, value.max), number(tiny)})});
  Value* levels = b.emit("Mul", {share, number(full_scale(b, dtype, static_cast<bool>(share->constant)))});
  const double highest = dtype == DType::i32 ? std::nextafter(0x1p31F, 0.0F) : full_scale(b, dtype, true);
  levels = b.emit("Clip", {b.emit("Round", {levels}), number(dtype == DType::u8 ? 0 : -highest - 1), number(highest)});
  return {b.cast(levels, dtype), value.min, value.max};
}

bool reads_variable(const Builder& b, size_t input) {
  const std::vector<Entry>& entries = b.node().inputs;
  const std::vector<SymbolNode>& nodes = b.symbol().nodes;
  return input < entries.size() && entries[input].node < nodes.size() && nodes[entries[input].node].is_variable();
}

bool takes_quantized(std::string_view op) {
  return op.starts_with("_sg_") || op.find("quantize") != std::string_view::npos;
}

}  // namespace

QuantizedValue QuantizedValue::of(Builder& b, Value* real, std::optional<RealRange> range, bool is_unsigned) {
  const auto [min, max] = range.value_or(RealRange{-infinity, infinity});
  require(min <= max, "its range goes from {} to {}", min, max);
  return {real, bound(b, is_unsigned ? 0 : std::min(min, -tiny)), bound(b, std::max(max, is_unsigned ? -min : 0))};
}

QuantizedValue QuantizedValue::of(Builder& b, Value* real, Value* min, Value* max, bool is_unsigned) {
  const std::optional<float> low = known(min);
  const std::optional<float> high = known(max);
  if (low && high) return of(b, real, RealRange{*low, *high}, is_unsigned);
  if (!is_unsigned) return {real, min, max};
  return {real, bound(b, 0), b.reshape(magnitude(b, min, max), {1})};
}

QuantizedValue QuantizedValue::read(Builder& b, size_t data, size_t bounds) {
  const QuantizedValue given{b.input(data), b.input(bounds), b.input(bounds + 1)};
  const DType dtype = given.real->type.dtype;
  if (is_float(dtype)) {
    require(!reads_variable(b, data), "its input {} is {}, not quantized; a variable needs a __dtype__", data, dtype);
    return given;
  }
  QuantizedValue value = of(b, nullptr, given.min, given.max, dtype == DType::u8);
  const double levels = full_scale(b, dtype, static_cast<bool>(given.real->constant));
  Value* step = b.emit("Div", {magnitude(b, given.min, given.max), b.scalar(levels, DType::f32)});
  value.real = b.emit("Mul", {b.cast(given.real, DType::f32), step});
  return value;
}

bool QuantizedValue::is_unsigned() const { return known(min) == 0.0F; }

std::optional<RealRange> QuantizedValue::range() const {
  const RealRange range{known(min).value_or(-infinity), known(max).value_or(infinity)};
  return std::isfinite(range.min) && std::isfinite(range.max) ? std::optional(range) : std::nullopt;
}

Values QuantizedValue::outputs(Builder& b, bool wide) const {
  if (shows_integers(b)) return to_integers(b, *this, wide ? DType::i32 : is_unsigned() ? DType::u8 : DType::i8);
  if (const std::optional<RealRange> calibrated = range(); calibrated && !real->constant)
    b.set_range(real, *calibrated);
  return {real, min, max};
}

Values real_inputs(Builder& b, size_t count) {
  require(b.inputs().size() == 3 * count, "it has {} inputs instead of {}", b.inputs().size(), 3 * count);
  Values reals;
  for (size_t i = 0; i < count; ++i) reals.push_back(QuantizedValue::read(b, i, count + 2 * i).real);
  return reals;
}

OutputSettings::OutputSettings(Builder& b) : b_(b), is_float_(b.flag("enable_float_output")) {
  if (b.find<DType>("enabled_float_output")) is_float_ = true;
  b.ignore({"amp_out_dtype"});
  const std::optional<float> min = b.find<float>("min_calib_range");
  const std::optional<float> max = b.find<float>("max_calib_range");
  // MXNet saves six decimals, which leave too little of a smaller range.
  constexpr float smallest = 1e-4F;
  if (min && max && !(std::abs(*min) < smallest && std::abs(*max) < smallest)) range_ = {*min, *max};
}

Values OutputSettings::finish(Value* real, bool is_unsigned) const {
  b_.mark_int8();
  if (is_float_) return {real};
  const bool wide = !b_.has("max_calib_range");
  return QuantizedValue::of(b_, real, range_, is_unsigned && !wide).outputs(b_, wide);
}

bool shows_integers(const Builder& b) {
  const SymbolGraph& symbol = b.symbol();
  const auto is_ours = [&](const Entry& entry) { return &symbol.nodes[entry.node] == &b.node(); };
  // Rounding is all that such a pair is there for.
  const bool only_rounds = b.node().op == "_contrib_quantize_v2" || b.node().op == "_contrib_quantize";
  return std::ranges::any_of(symbol.heads, is_ours) || std::ranges::any_of(symbol.nodes, [&](const SymbolNode& reader) {
           return std::ranges::any_of(reader.inputs, is_ours) &&
                  (!takes_quantized(reader.op) || (only_rounds && reader.op == "_contrib_dequantize"));
         });
}

}  // namespace qfuse::mxnet
