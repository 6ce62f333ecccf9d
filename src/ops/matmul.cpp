#include "ops/matmul.hpp"

#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/map_elements.hpp"

namespace qfuse::ops {
namespace {

void require_same_depth(const Dim& columns, const Dim& rows, const Operands& in) {
  require(!never_equal(columns, rows), "cannot multiply {} by {}: the inner sizes are {} and {}", in[0], in[1], columns,
          rows);
}

/// The axes in front of the last two.
template <class Sizes>
Sizes batch_axes(const Sizes& sizes) {
  return {sizes.begin(), sizes.end() - std::min<int64_t>(2, std::ssize(sizes))};
}

/// Multiplies stacks of matrices, whose leading axes broadcast.
template <class T>
void multiply(const Tensor& a, const Tensor& b, const Tensor& output) {
  if (output.size() == 0) return;
  const int64_t rows = a.shape()[a.rank() - 2];
  const int64_t depth = a.shape().back();
  const int64_t columns = b.shape().back();
  const Shape batch = to_shape(broadcast(to_dims(batch_axes(a.shape())), to_dims(batch_axes(b.shape()))));
  const auto matrices = [&](const Tensor& stack) {
    return Layout::dense(batch_axes(stack.shape())).broadcast_to(batch);
  };
  std::vector<double> sums(columns);
  StridedLoop<3>({Layout::dense(batch), matrices(a), matrices(b)}).for_each([&](const auto& matrix) {
    T* result = output.elements<T>().data() + matrix[0] * rows * columns;
    const T* left = a.elements<T>().data() + matrix[1] * rows * depth;
    const T* right = b.elements<T>().data() + matrix[2] * depth * columns;
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::fill(sums, 0);
      for (int64_t k = 0; k < depth; ++k)
        for (int64_t column = 0; column < columns; ++column)
          sums[column] += double{left[row * depth + k]} * right[k * columns + column];
      std::ranges::copy(sums, result + row * columns);
    }
  });
}

Tensor transposed_if(int64_t flag, const Tensor& matrix) {
  return flag ? gather_elements(matrix, Layout::dense(matrix.shape()).transposed(AxisOrder{1, 0})) : matrix;
}

}  // namespace

Type MatMul::infer(const Operands& in) const {
  const Type& a = floats(in, 0);
  const Type& b = of_dtype(in, 1, a.dtype);
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply {} by {}: one is a scalar", a, b);
  require_same_depth(a.shape.back(), b.shape[std::max<int64_t>(0, b.rank() - 2)], in);
  Dims shape = broadcast(batch_axes(a.shape), batch_axes(b.shape));
  if (a.rank() > 1) shape.push_back(a.shape[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape.back());
  return a.with_shape(std::move(shape));
}

Dim MatMul::multiply_adds(const Operands& in, const Type& output) const {
  return product(output.shape) * in[0].shape.back();
}

void MatMul::evaluate(Tensors in, Tensors out) const {
  with_float_type(out[0].dtype(), [&]<class T>(T) {
    multiply<T>(in[0].rank() == 1 ? in[0].reshaped({1, in[0].size()}) : in[0],
                in[1].rank() == 1 ? in[1].reshaped({in[1].size(), 1}) : in[1], out[0]);
  });
}

Type Gemm::infer(const Operands& in) const {
  const Type& a = floats(in, 0);
  const Type& b = of_dtype(in, 1, a.dtype);
  require(a.rank() == 2 && b.rank() == 2, "the inputs must be matrices, but are {} and {}", a, b);
  require_same_depth(a.shape[transA ? 0 : 1], b.shape[transB ? 1 : 0], in);
  Dims shape{a.shape[transA ? 1 : 0], b.shape[transB ? 0 : 1]};
  if (in.has(2)) require_broadcasts_to(of_dtype(in, 2, a.dtype), shape, "the bias");
  return a.with_shape(std::move(shape));
}

Dim Gemm::multiply_adds(const Operands& in, const Type& output) const {
  return product(output.shape) * in[0].shape[transA ? 0 : 1];
}

void Gemm::evaluate(Tensors in, Tensors out) const {
  with_float_type(out[0].dtype(), [&]<class T>(T zero) {
    multiply<T>(transposed_if(transA, in[0]), transposed_if(transB, in[1]), out[0]);
    const Tensor bias = is_given(in, 2) && beta != 0 ? in[2] : Tensor::scalar(zero);
    map_elements<T, T, T>(out[0], [&](T sum, T c) { return alpha * sum + beta * c; }, out[0], bias);
  });
}

}  // namespace qfuse::ops
