#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/layout.hpp"
#include "kernels/onednn/float_kernel.hpp"

namespace qfuse::kernels {

/// A float convolution or matrix product with constant weights. It keeps one packed copy of them for each layout that
/// oneDNN asks for, which depends on the input's shape. Not thread-safe, though its kernels are.
class FloatLayer {
 public:
  /// The weights are [output][input within the group][window...], and the bias is [output]. They stand for the
  /// epilogue's scale and bias, which are ignored. For bf16 `data`, the weights are rounded to that type too.
  FloatLayer(Tensor weights, Tensor bias, int64_t groups, Epilogue epilogue, DType data = DType::f32);
  ~FloatLayer();

  /// For channels-last images or, with no axes, `batch` rows of a matrix. The kernel refers to this layer.
  FloatKernel plan(int64_t batch, std::span<const WindowAxis> axes, int threads);

 private:
  struct Packed;

  Tensor weights_;
  Tensor bias_;
  int64_t groups_;
  Epilogue epilogue_;
  DType data_;
  std::vector<Packed> packed_;
};

/// A product of two row-major stacks of matrices of equal rank, whose batch axes broadcast. The second comes in as
/// `Buffers::addend`.
FloatKernel plan_float_matmul(const Shape& a, const Shape& b, const Shape& output, int threads, DType data = DType::f32,
                              DType result = DType::f32);

}  // namespace qfuse::kernels
