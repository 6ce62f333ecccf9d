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
  return {output ? DType::u8 : DType::f32, Gather{}.infer(in).shape, output};
}

Type MapBytes::infer(const Operands& in) const {
  require(!map.is_per_channel() || !never_equal(in[0].shape[channel_axis], std::ssize(map.low)),
          "the input {} must have {} channels", in[0], map.low.size());
  return {DType::u8, in[0].shape, map.output};
}

}  // namespace qfuse::ops
