#include "ops/quantized.hpp"

#include "ops/fused.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"

namespace qfuse::ops {

Type Int8Product::infer(const Operands& in) const {
  const Fact a{{DType::f32, in[0].shape}};
  const Fact b{{DType::f32, in[3].shape}};
  return stored(MatMul{}.infer(Operands({&a, &b})).shape, epilogue);
}

Type Embedding::infer(const Operands& in) const {
  Dims shape = Gather{}.infer(in).shape;
  if (meanings.size() == 1) return {DType::u8, std::move(shape), meanings[0]};
  return {DType::f32, std::move(shape)};
}

}  // namespace qfuse::ops
