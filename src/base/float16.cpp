#include "base/float16.hpp"

#include <hwy/base.h>

namespace qfuse {
namespace {

template <class From, class To>
Tensor converted(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  const auto* from = reinterpret_cast<const From*>(tensor.data());
  std::transform(from, from + tensor.size(), reinterpret_cast<To*>(result.data()),
                 [](From value) { return hwy::ConvertScalarTo<To>(value); });
  return result;
}

}  // namespace

Tensor widened(const Tensor& tensor) {
  if (tensor.dtype() == DType::f16) return converted<hwy::float16_t, float>(tensor, DType::f32);
  return tensor.dtype() == DType::bf16 ? converted<hwy::bfloat16_t, float>(tensor, DType::f32) : tensor;
}

Tensor narrowed(const Tensor& floats, DType dtype) {
  require(floats.dtype() == DType::f32 && is_16_bit_float(dtype), "cannot narrow {} to {}", floats, dtype);
  return (dtype == DType::f16 ? converted<float, hwy::float16_t> : converted<float, hwy::bfloat16_t>)(floats, dtype);
}

}  // namespace qfuse
