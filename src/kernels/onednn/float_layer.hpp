#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/epilogue.hpp"
#include "base/layout.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// One of oneDNN's primitives, ready for one shape. Its tensors are dense, so it ignores the buffers' strides.
struct FloatKernel {
  std::string name;
  /// What it needs at `Buffers::scratch`.
  int64_t scratch_bytes = 0;
  Kernel run;
};

/// A float convolution or matrix product with constant weights. It keeps one packed copy of them for each layout that
/// oneDNN asks for, which depends on the input's shape. Not thread-safe, though its kernels are.
class FloatLayer {
 public:
  /// The weights are [output][input within the group][window...], and the bias is [output].
  FloatLayer(Tensor weights, Tensor bias, int64_t groups, std::vector<Stage> stages);
  ~FloatLayer();

  /// For channels-last images or, with no axes, `batch` rows of a matrix. The kernel refers to this layer.
  FloatKernel plan(int64_t batch, std::span<const WindowAxis> axes, int threads);

 private:
  struct Packed;

  Tensor weights_;
  Tensor bias_;
  int64_t groups_;
  std::vector<Stage> stages_;
  std::vector<Packed> packed_;
};

/// A product of two row-major stacks of matrices of equal rank, whose batch axes broadcast. The second comes in as
/// `Buffers::addend`.
FloatKernel plan_float_matmul(const Shape& a, const Shape& b, const Shape& output, int threads);

}  // namespace qfuse::kernels
