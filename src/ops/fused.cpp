#include "ops/fused.hpp"

#include "ops/matmul.hpp"

namespace qfuse::ops {
namespace {

Fact as_float(const Type& type) { return {{DType::f32, type.shape}}; }

Type finished(Dims shape, const Epilogue& epilogue, const Operands& in) {
  if (epilogue.has_addend()) {
    const Type& addend = in[in.size() - 1];
    if (!std::ranges::equal(shape, addend.shape, std::not_fn(never_equal)))
      fail("cannot add {} to a result of the shape {}", addend, bracketed(shape));
  }
  return stored(std::move(shape), epilogue);
}

}  // namespace

Type stored(Dims shape, const Epilogue& epilogue) {
  return {epilogue.dtype, std::move(shape),
          epilogue.dtype == DType::u8 ? std::optional(epilogue.output) : std::nullopt};
}

Type Layer::infer(const Operands& in) const {
  const auto mapped = [&](Type type) {
    if (!byte_map.empty()) type.quantization = byte_map.output;
    return type;
  };
  if (conv) {
    const Fact data = as_float(in[0]);
    const Fact weights = as_float(in[1]);
    return mapped(finished(conv->infer(Operands({&data, &weights})).shape, epilogue, in));
  }
  Dims shape = in[0].shape;
  const Dim& depth = in[1].shape[1 - output_axis];
  require(row_zero_point || !never_equal(shape.back(), depth), "the input {} has {} features, but the weights take {}",
          in[0], shape.back(), depth);
  shape.back() = in[1].shape[output_axis];
  return mapped(finished(std::move(shape), epilogue, in));
}

Dim Layer::multiply_adds(const Operands& in, const Type& output) const {
  return product(output.shape) * floor_div(product(in[1].shape), in[1].shape[output_axis]);
}

Type Bf16Product::infer(const Operands& in) const {
  const Fact a = as_float(in[0]);
  const Fact b = as_float(in[1]);
  return {dtype, MatMul{}.infer(Operands({&a, &b})).shape};
}

Dim Bf16Product::multiply_adds(const Operands& in, const Type& output) const {
  return MatMul{}.multiply_adds(in, output);
}

Type Pointwise::infer(const Operands& in) const {
  Dims shape = epilogue.has_addend() ? broadcast(in[0].shape, in[1].shape) : in[0].shape;
  const int64_t channels = epilogue.channels();
  require(channels == 0 || !never_equal(shape[channel_axis], channels), "the input {} must have {} channels", in[0],
          channels);
  return stored(std::move(shape), epilogue);
}

Type Average::infer(const Operands& in) const {
  const Fact data = as_float(in[0]);
  const Operands operands({&data});
  return finished((pool ? pool->infer(operands) : GlobalAveragePool{}.infer(operands)).shape, epilogue, in);
}

std::string_view main_operator(const Op& op) {
  if (const auto* layer = op.as<Layer>()) return layer->conv ? Conv::name : MatMul::name;
  if (const auto* average = op.as<Average>()) return average->pool ? AveragePool::name : GlobalAveragePool::name;
  if (const auto* pointwise = op.as<Pointwise>(); pointwise && !pointwise->label.empty()) return pointwise->label;
  return op.name();
}

}  // namespace qfuse::ops
