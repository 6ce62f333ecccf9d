#include "ops/bits.hpp"

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/elementwise.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

/// Bits have no sign, so one loop serves both types of a size.
template <class Function>
void map_bits(const Tensor& a, const Tensor& b, const Tensor& output, const Function& function) {
  with_element_size(size_of(a.dtype()), [&]<class T>(T) {
    map_elements<T, T, T>(bits_as<T>(output), function, bits_as<T>(a), bits_as<T>(b));
  });
}

}  // namespace

Type Bitwise::infer(const Operands& in) const {
  integers(in, 0);
  return Arithmetic{}.infer(in);
}
void BitwiseAnd::evaluate(Tensors in, Tensors out) const { map_bits(in[0], in[1], out[0], std::bit_and{}); }
void BitwiseOr::evaluate(Tensors in, Tensors out) const { map_bits(in[0], in[1], out[0], std::bit_or{}); }
void BitwiseXor::evaluate(Tensors in, Tensors out) const { map_bits(in[0], in[1], out[0], std::bit_xor{}); }

Type BitwiseNot::infer(const Operands& in) const { return integers(in, 0); }
void BitwiseNot::evaluate(Tensors in, Tensors out) const {
  map_bits(in[0], in[0], out[0], [](auto x, auto) { return ~x; });
}

Type BitShift::infer(const Operands& in) const {
  require_one_of("direction", direction, {"LEFT", "RIGHT"});
  return Bitwise{}.infer(in);
}
void BitShift::evaluate(Tensors in, Tensors out) const {
  const bool is_signed = is_signed_integer(in[0].dtype());
  map_bits(in[0], in[1], out[0], [is_signed, left = direction == "LEFT"]<class T>(T x, T distance) {
    const bool stays_within = distance < 8 * sizeof(T);
    if (left) return static_cast<T>(stays_within ? uint64_t{x} << distance : 0);
    const auto sign = static_cast<T>(is_signed && static_cast<std::make_signed_t<T>>(x) < 0 ? -1 : 0);
    return static_cast<T>(stays_within ? ((x ^ sign) >> distance) ^ sign : sign);
  });
}

Type BitCast::infer(const Operands& in) const {
  const DType dtype = dtype_from_onnx(to);
  require(size_of(dtype) == size_of(in[0].dtype), "{} and {} differ in size", in[0].dtype, dtype);
  return {dtype, in[0].shape};
}
void BitCast::evaluate(Tensors in, Tensors out) const {
  if (out[0].dtype() != DType::boolean) return copy_dense(in[0], out[0]);
  map_elements<bool, uint8_t>(out[0], [](uint8_t byte) { return byte != 0; }, bits_as<uint8_t>(in[0]));
}

}  // namespace qfuse::ops
