#include <algorithm>

#include "formats/mxnet/quantized_value.hpp"
#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {
namespace {

/// `min` is absent without calibration.
bool asks_for_unsigned(Builder& b, std::string_view otherwise, std::optional<float> min) {
  const std::string type = b.has("out_type") ? b.choice("out_type", {"int8", "uint8", "auto"}) : std::string(otherwise);
  return type == "uint8" || (type == "auto" && min >= 0.0F);
}

Values to_calibrated_range(Builder& b, Value* real) {
  const OutputSettings settings(b);
  const bool is_unsigned = asks_for_unsigned(b, "int8", b.find<float>("min_calib_range"));
  return QuantizedValue::of(b, real, settings.range(), is_unsigned).outputs(b);
}

Values quantize_v2(Builder& b) {
  const DType dtype = b.input()->type.dtype;
  if (!is_8_bit_integer(dtype)) return to_calibrated_range(b, b.cast(b.input(), DType::f32));
  // Bytes pass as they are, and stand for themselves unless there is a range.
  b.ignore({"out_type"});
  const RealRange own = dtype == DType::u8 ? RealRange{0, 255} : RealRange{-127, 127};
  const auto value = QuantizedValue::of(b, b.input(), OutputSettings(b).range().value_or(own), dtype == DType::u8);
  return {value.real, value.min, value.max};
}

Values quantize(Builder& b) {
  const bool is_unsigned = asks_for_unsigned(b, "uint8", std::nullopt);
  return QuantizedValue::of(b, b.cast(b.input(), DType::f32), b.input(1), b.input(2), is_unsigned).outputs(b);
}

Values requantize(Builder& b) { return to_calibrated_range(b, real_inputs(b, 1)[0]); }

Value* dequantize(Builder& b) {
  b.choice("out_type", {"float32"});
  return real_inputs(b, 1)[0];
}

/// The float operator `op`, with all the attributes that are left.
Value* as_float(Builder& b, std::string op, Values inputs) {
  return b.translate(std::move(op), std::move(inputs), b.take_unread());
}

/// An operator whose inputs are all quantized, and whose output has a range of its own.
auto computing(const char* op) {
  return [op](Builder& b) {
    const OutputSettings settings(b);
    return settings.finish(as_float(b, op, real_inputs(b, (b.inputs().size() + 2) / 3)));
  };
}

auto adding(const char* op) {
  return [op](Builder& b) {
    const OutputSettings settings(b);
    const QuantizedValue left = QuantizedValue::read(b, 0, 2);
    const QuantizedValue right = QuantizedValue::read(b, 1, 4);
    return settings.finish(as_float(b, op, {left.real, right.real}), left.is_unsigned() && right.is_unsigned());
  };
}

/// An operator whose output keeps the range of its input.
auto keeping_range(const char* op) {
  return [op](Builder& b) {
    QuantizedValue value = QuantizedValue::read(b, 0, 1);
    value.real = as_float(b, op, {value.real});
    b.mark_int8();
    return value.outputs(b);
  };
}

Values concat(Builder& b) {
  const size_t count = b.inputs().size() / 3;
  require(count > 0 && b.inputs().size() == 3 * count, "its {} inputs are not threes", b.inputs().size());
  Values parts;
  std::optional<RealRange> range = RealRange{};
  bool is_unsigned = true;
  for (size_t i = 0; i < count; ++i) {
    const QuantizedValue part = QuantizedValue::read(b, i, count + 2 * i);
    parts.push_back(part.real);
    is_unsigned = is_unsigned && part.is_unsigned();
    const std::optional<RealRange> own = part.range();
    range = range && own ? std::optional(RealRange{std::min(range->min, own->min), std::max(range->max, own->max)})
                         : std::nullopt;
  }
  b.mark_int8();
  return QuantizedValue::of(b, as_float(b, "Concat", parts), range, is_unsigned).outputs(b);
}

auto normalizing(bool then_relu) {
  return [then_relu](Builder& b) {
    const OutputSettings settings(b);
    Value* x = QuantizedValue::read(b, 0, 5).real;
    Value* y = as_float(b, "BatchNorm", {x, b.input(1), b.input(2), b.input(3), b.input(4)});
    return settings.finish(then_relu ? b.emit("Relu", {y}) : y);
  };
}

Values embedding(Builder& b) {
  QuantizedValue value = QuantizedValue::read(b, 1, 2);
  value.real = as_float(b, "Embedding", {b.input(0), value.real});
  b.mark_int8();
  return value.outputs(b);
}

/// It makes integers, a scale and a shift. We hand on the real numbers, which a scale of 1 and no shift describe.
Values quantize_for_rnn(Builder& b) {
  require(!shows_integers(b), "it is supported only in front of _contrib_quantized_rnn");
  const OutputSettings settings(b);
  if (const std::optional<RealRange>& range = settings.range()) b.set_range(b.input(), *range);
  return {b.input(), b.scalar(1, DType::f32), b.scalar(0, DType::f32)};
}

Values rnn(Builder& b) {
  require(b.inputs().size() >= 5, "it has only {} inputs", b.inputs().size());
  Values inputs(b.inputs().begin(), b.inputs().end() - 2);
  if (!is_float(inputs[0]->type.dtype)) {
    Value* unshifted = b.emit("Sub", {b.cast(inputs[0], DType::f32), b.input(inputs.size() + 1)});
    inputs[0] = b.emit("Div", {unshifted, b.input(inputs.size())});
  }
  b.ignore({"quantized"});
  b.mark_int8();
  return b.translate(SymbolNode{"RNN", b.node().name, b.take_unread(), {}, {}}, std::move(inputs));
}

}  // namespace

Translations quantized_translations() {
  return {
      {"_contrib_quantize", quantize},
      {"_contrib_quantize_v2", quantize_v2},
      {"_contrib_quantize_asym", quantize_for_rnn},
      {"_contrib_requantize", requantize},
      {"_contrib_dequantize", single(dequantize)},
      {"_contrib_quantized_conv", computing("Convolution")},
      {"_contrib_quantized_fully_connected", computing("FullyConnected")},
      {"_contrib_quantized_elemwise_mul", computing("elemwise_mul")},
      {"_contrib_quantized_elemwise_add", adding("elemwise_add")},
      {"_contrib_quantized_npi_add", adding("_npi_add")},
      {"_contrib_quantized_pooling", keeping_range("Pooling")},
      {"_contrib_quantized_act", keeping_range("Activation")},
      {"_contrib_quantized_flatten", keeping_range("Flatten")},
      {"_contrib_quantized_reshape", keeping_range("Reshape")},
      {"_npx_quantized_reshape", keeping_range("_npx_reshape")},
      {"_contrib_quantized_transpose", keeping_range("transpose")},
      {"_npx_quantized_transpose", keeping_range("_npi_transpose")},
      {"_contrib_quantized_concat", concat},
      {"_contrib_quantized_batch_norm", normalizing(false)},
      {"_contrib_quantized_batch_norm_relu", normalizing(true)},
      {"_contrib_quantized_embedding", embedding},
      {"_contrib_quantized_rnn", rnn},
  };
}

}  // namespace qfuse::mxnet
