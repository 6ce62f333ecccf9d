#include "ops/quantization.hpp"

#include <cmath>
#include <limits>

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"
#include "ops/movement.hpp"

namespace qfuse::ops {
namespace {

bool is_narrow_integer(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 2; }

void check_scale_and_zero_point(const Operands& in, DType stored, int64_t axis, int64_t block_size) {
  require(block_size >= 0, "block_size cannot be {}", block_size);
  const Type& scale = of_dtype(in, 1, DType::f32);
  if (in.has(2)) of_dtype(in, 2, stored);
  if (block_size > 0) {
    Dims blocks = in[0].shape;
    Dim& size = blocks[normalize_axis(axis, in[0].rank())];
    size = floor_div(size - 1, block_size) + 1;
    require_shape(scale, blocks, "the scale");
    if (in.has(2)) require_shape(in[2], blocks, "the zero point");
    return;
  }
  require(scale.rank() <= 1, "the scale must be a scalar or a list, but is {}", scale);
  const Dim count = product(scale.shape);
  if (never_equal(count, 1)) require_per_channel(in, 1, in[0].shape[normalize_axis(axis, in[0].rank())], "the scale");
  if (in.has(2))
    require(in[2].rank() <= 1 && !never_equal(product(in[2].shape), count),
            "the zero point {} must have the shape of the scale {}", in[2], scale);
}

/// A scale or a zero point as a tensor that broadcasts to the data.
Tensor spread(const Tensor& parameter, const Tensor& data, int64_t axis, int64_t block_size) {
  if (block_size == 0) return along_axis(parameter, data, axis);
  std::vector<int64_t> blocks(data.shape()[normalize_axis(axis, data.rank())]);
  for (int64_t index = 0; int64_t& block : blocks) block = index++ / block_size;
  return Op(Gather{axis}).evaluate(std::array{parameter, Tensor::vector(blocks)})[0];
}

/// Maps `function(element, scale, zero point)` over the first input.
template <class Out, class In, class Stored, class Function>
void map_with_parameters(Tensors in, const Tensor& output, int64_t axis, int64_t block_size, const Function& function) {
  map_elements<Out, In, float, Stored>(
      output, function, in[0], spread(in[1], in[0], axis, block_size),
      is_given(in, 2) ? spread(in[2], in[0], axis, block_size) : Tensor::scalar(Stored{0}));
}

template <class Stored>
void quantize(Tensors in, const Tensor& output, int64_t axis, int64_t block_size) {
  map_with_parameters<Stored, float, Stored>(
      in, output, axis, block_size, [](float real, float scale, Stored zero_point) {
        using Limits = std::numeric_limits<Stored>;
        const float level = std::nearbyint(real / scale) + static_cast<float>(zero_point);
        return std::fmin(std::fmax(level, float{Limits::min()}), float{Limits::max()});
      });
}

template <class Stored>
void dequantize(Tensors in, const Tensor& output, int64_t axis, int64_t block_size) {
  map_with_parameters<float, Stored, Stored>(in, output, axis, block_size,
                                             [](Stored level, float scale, Stored zero_point) {
                                               return static_cast<float>(int64_t{level} - zero_point) * scale;
                                             });
}

template <class Work>
void with_narrow_integer(DType dtype, const Work& work) {
  if (size_of(dtype) == 1) return dtype == DType::u8 ? work(uint8_t{}) : work(int8_t{});
  dtype == DType::u16 ? work(uint16_t{}) : work(int16_t{});
}

}  // namespace

Type QuantizeLinear::infer(const Operands& in) const {
  const DType stored = output_dtype != 0 ? dtype_from_onnx(output_dtype) : in.has(2) ? in[2].dtype : DType::u8;
  require(is_narrow_integer(stored), "quantizing to {} is not supported", stored);
  check_scale_and_zero_point(in, stored, axis, block_size);
  return {stored, of_dtype(in, 0, DType::f32).shape};
}

void QuantizeLinear::evaluate(Tensors in, Tensors out) const {
  with_narrow_integer(out[0].dtype(), [&]<class T>(T) { quantize<T>(in, out[0], axis, block_size); });
}

Type DequantizeLinear::infer(const Operands& in) const {
  const DType stored = in[0].dtype;
  require(is_narrow_integer(stored) || stored == DType::i32, "dequantizing {} is not supported", stored);
  check_scale_and_zero_point(in, stored, axis, block_size);
  return {DType::f32, in[0].shape};
}

void DequantizeLinear::evaluate(Tensors in, Tensors out) const {
  if (in[0].dtype() == DType::i32) return dequantize<int32_t>(in, out[0], axis, block_size);
  with_narrow_integer(in[0].dtype(), [&]<class T>(T) { dequantize<T>(in, out[0], axis, block_size); });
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
  quantize<uint8_t>(std::array{in[0], out[1], out[2]}, out[0], 0, 0);
}

}  // namespace qfuse::ops
