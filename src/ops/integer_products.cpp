#include "ops/integer_products.hpp"

#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/elementwise.hpp"
#include "ops/map_elements.hpp"
#include "ops/matmul.hpp"

namespace qfuse::ops {
namespace {

/// For each factor, the axis that a list of zero points runs along.
using Axes = std::array<int64_t, 2>;
constexpr Axes matrix_axes{-2, -1};
constexpr Axes filter_axes{1, 0};

Type infer_product(const Op& product, const Operands& in, Axes axes) {
  for (const int64_t side : {0, 1}) {
    const Type& factor = in[side];
    require(is_8_bit_integer(factor.dtype), "input {} must be int8 or uint8, but is {}", side, factor);
    if (!in.has(side + 2)) continue;
    const Type& zero_point = of_dtype(in, side + 2, factor.dtype);
    if (zero_point.rank() > 1)
      require_broadcasts_to(zero_point, factor.shape, "the zero point");
    else if (never_equal(qfuse::product(zero_point.shape), 1))
      require_per_channel(in, side + 2, factor.shape[normalize_axis(axes[side], factor.rank())], "the zero point",
                          factor.dtype);
  }
  const Fact a{{DType::f64, in[0].shape}};
  const Fact b{{DType::f64, in[1].shape}};
  return {DType::i32, product.infer(Operands({&a, &b}))[0].type.shape};
}

/// Doubles hold any such sum exactly.
void evaluate_product(const Op& product, Tensors in, const Tensor& output, Axes axes) {
  const auto widened = [](const Tensor& bytes) { return Op(Cast{onnx_code(DType::f64)}).evaluate({&bytes, 1})[0]; };
  std::array factors{widened(in[0]), widened(in[1])};
  for (const size_t side : {0, 1}) {
    if (!is_given(in, side + 2)) continue;
    Tensor zero_point = widened(in[side + 2]);
    if (zero_point.rank() <= 1) zero_point = along_axis(zero_point, in[side], axes[side]);
    factors[side] = Op(Sub{}).evaluate(std::array{factors[side], zero_point})[0];
  }
  map_elements<int32_t, double>(
      output, [](double sum) { return static_cast<int64_t>(sum); }, product.evaluate(factors)[0]);
}

}  // namespace

Type MatMulInteger::infer(const Operands& in) const { return infer_product(MatMul{}, in, matrix_axes); }

Dim MatMulInteger::multiply_adds(const Operands& in, const Type& output) const {
  return MatMul{}.multiply_adds(in, output);
}

void MatMulInteger::evaluate(Tensors in, Tensors out) const { evaluate_product(MatMul{}, in, out[0], matrix_axes); }

Type ConvInteger::infer(const Operands& in) const {
  if (in.has(2)) require_one_element(in[2], "the data's zero point");
  return infer_product(conv, in, filter_axes);
}

void ConvInteger::evaluate(Tensors in, Tensors out) const { evaluate_product(conv, in, out[0], filter_axes); }

}  // namespace qfuse::ops
