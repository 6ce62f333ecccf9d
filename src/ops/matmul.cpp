#include "ops/matmul.hpp"

#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/map_elements.hpp"
#include "ops/slices.hpp"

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
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  std::vector<Sum> sums(columns);
  StridedLoop<3>({Layout::dense(batch), matrices(a), matrices(b)}).for_each([&](const auto& matrix) {
    T* result = output.elements<T>().data() + matrix[0] * rows * columns;
    const T* left = a.elements<T>().data() + matrix[1] * rows * depth;
    const T* right = b.elements<T>().data() + matrix[2] * depth * columns;
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::fill(sums, 0);
      for (int64_t k = 0; k < depth; ++k)
        for (int64_t column = 0; column < columns; ++column)
          sums[column] += Sum{left[row * depth + k]} * right[k * columns + column];
      std::ranges::copy(sums, result + row * columns);
    }
  });
}

/// Integers of every type wrap around alike, so they all go through the widest.
void multiply(const Tensor& a, const Tensor& b, const Tensor& output) {
  if (is_float(output.dtype())) return with_float_type(output.dtype(), [&]<class T>(T) { multiply<T>(a, b, output); });
  const Tensor wide(DType::u64, output.shape());
  multiply<uint64_t>(converted(a, DType::u64), converted(b, DType::u64), wide);
  copy_dense(converted(wide, output.dtype()), output);
}

/// By elimination, which overwrites the matrix.
double determinant(std::span<double> matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix.subspan(index * size, size); };
  double result = 1;
  for (int64_t column = 0; column < size && result != 0; ++column) {
    int64_t pivot = column;
    for (int64_t other = column + 1; other < size; ++other)
      if (std::abs(row(other)[column]) > std::abs(row(pivot)[column])) pivot = other;
    if (pivot != column) std::ranges::swap_ranges(row(pivot), row(column));
    result *= pivot == column ? row(column)[column] : -row(column)[column];
    for (int64_t other = column + 1; other < size; ++other) {
      const double factor = row(other)[column] / row(column)[column];
      for (int64_t i = column; i < size; ++i) row(other)[i] -= factor * row(column)[i];
    }
  }
  return result;
}

Tensor transposed_if(int64_t flag, const Tensor& matrix) {
  return flag ? gather_elements(matrix, Layout::dense(matrix.shape()).transposed(AxisOrder{1, 0})) : matrix;
}

}  // namespace

Type MatMul::infer(const Operands& in) const {
  const Type& a = numbers(in, 0);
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
  multiply(in[0].rank() == 1 ? in[0].reshaped({1, in[0].size()}) : in[0],
           in[1].rank() == 1 ? in[1].reshaped({in[1].size(), 1}) : in[1], out[0]);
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

Type Det::infer(const Operands& in) const {
  const Type& type = floats(in, 0);
  require(type.rank() >= 2 && !never_equal(type.shape.back(), type.shape[type.rank() - 2]),
          "the input must end in square matrices, but is {}", type);
  return type.with_shape(batch_axes(type.shape));
}

void Det::evaluate(Tensors in, Tensors out) const {
  std::vector<double> matrices = in[0].to_vector<double>();
  const int64_t size = in[0].shape().back();
  std::vector<double> results(out[0].size());
  for (int64_t i = 0; i < out[0].size(); ++i)
    results[i] = determinant(std::span(matrices).subspan(i * size * size), size);
  copy_dense(converted(Tensor::vector(results), out[0].dtype()), out[0]);
}

}  // namespace qfuse::ops
