#include "ops/quantization.hpp"

#include <cmath>
#include <limits>

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"

namespace qfuse::ops {
namespace {

void check_scale_and_zero_point(const Operands& in, DType stored, int64_t axis, int64_t block_size) {
  require(block_size == 0, "blocked quantization is not supported");
  const Type& scale = of_dtype(in, 1, DType::f32);
  require(scale.rank() <= 1, "the scale must be a scalar or a list, but is {}", scale);
  const Dim count = product(scale.shape);
  if (never_equal(count, 1)) require_per_channel(in, 1, in[0].shape[normalize_axis(axis, in[0].rank())], "the scale");
  if (!in.has(2)) return;
  const Type& zero_point = of_dtype(in, 2, stored);
  require(zero_point.rank() <= 1 && !never_equal(product(zero_point.shape), count),
          "the zero point {} must have the shape of the scale {}", zero_point, scale);
}

/// Maps `function(element, scale, zero point)` over the first input.
template <class Out, class In, class Stored, class Function>
void map_with_parameters(Tensors in, const Tensor& output, int64_t axis, const Function& function) {
  const Tensor zero_point = is_given(in, 2) ? in[2] : Tensor::scalar(Stored{0});
  map_elements<Out, In, float, Stored>(output, function, in[0], along_axis(in[1], in[0], axis),
                                       along_axis(zero_point, in[0], axis));
}

template <class Stored>
void quantize(Tensors in, const Tensor& output, int64_t axis) {
  map_with_parameters<Stored, float, Stored>(in, output, axis, [](float real, float scale, Stored zero_point) {
    using Limits = std::numeric_limits<Stored>;
    const float level = std::nearbyint(real / scale) + static_cast<float>(zero_point);
    return std::fmin(std::fmax(level, float{Limits::min()}), float{Limits::max()});
  });
}

template <class Stored>
void dequantize(Tensors in, const Tensor& output, int64_t axis) {
  map_with_parameters<float, Stored, Stored>(in, output, axis, [](Stored level, float scale, Stored zero_point) {
    return static_cast<float>(int64_t{level} - zero_point) * scale;
  });
}

}  // namespace

Type QuantizeLinear::infer(const Operands& in) const {
  const DType stored = output_dtype != 0 ? dtype_from_onnx(output_dtype) : in.has(2) ? in[2].dtype : DType::u8;
  require(is_8_bit_integer(stored), "quantizing to {} is not supported", stored);
  check_scale_and_zero_point(in, stored, axis, block_size);
  return {stored, of_dtype(in, 0, DType::f32).shape};
}

void QuantizeLinear::evaluate(Tensors in, Tensors out) const {
  (out[0].dtype() == DType::u8 ? quantize<uint8_t> : quantize<int8_t>)(in, out[0], axis);
}

Type DequantizeLinear::infer(const Operands& in) const {
  const DType stored = in[0].dtype;
  require(is_8_bit_integer(stored) || stored == DType::i32, "dequantizing {} is not supported", stored);
  check_scale_and_zero_point(in, stored, axis, block_size);
  return {DType::f32, in[0].shape};
}

void DequantizeLinear::evaluate(Tensors in, Tensors out) const {
  if (in[0].dtype() == DType::i32) return dequantize<int32_t>(in, out[0], axis);
  (in[0].dtype() == DType::u8 ? dequantize<uint8_t> : dequantize<int8_t>)(in, out[0], axis);
}

Quantization DynamicQuantizeLinear::covering(float low, float high) {
  const float scale = high == low ? 1 : (high - low) / 255;
  return {scale, Quantization{scale, 0}.quantize(-low)};
}

std::vector<Type> DynamicQuantizeLinear::infer(const Operands& in) const {
  return {{DType::u8, of_dtype(in, 0, DType::f32).shape}, {DType::f32, {}}, {DType::u8, {}}};
}

void DynamicQuantizeLinear::evaluate(Tensors in, Tensors out) const {
  float low = 0;
  float high = 0;
  for (const float x : in[0].elements<float>()) {
    low = std::min(low, x);
    high = std::max(high, x);
  }
  const Quantization meaning = covering(low, high);
  out[1].elements<float>()[0] = meaning.scale;
  out[2].elements<uint8_t>()[0] = static_cast<uint8_t>(meaning.zero_point);
  quantize<uint8_t>(std::array{in[0], out[1], out[2]}, out[0], 0);
}

}  // namespace qfuse::ops
