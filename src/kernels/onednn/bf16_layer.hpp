#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/layout.hpp"
#include "kernels/onednn/float_kernel.hpp"

// Each plan here is absent where oneDNN has only a scalar reference, as on a CPU without bf16 instructions.
namespace qfuse::kernels {

/// A convolution or matrix product of bf16 data with constant weights. It keeps one packed copy of them for each layout
/// that oneDNN asks for, which depends on the input's shape. Not thread-safe, though its kernels are.
class Bf16Layer {
 public:
  /// The weights are [output][input within the group][window...], as floats that bf16 holds exactly. They include the
  /// epilogue's scale.
  Bf16Layer(Tensor weights, int64_t groups, Epilogue epilogue);
  ~Bf16Layer();

  /// For channels-last images or, with no axes, `batch` rows of a matrix. The kernel refers to this layer.
  std::optional<FloatKernel> plan(int64_t batch, std::span<const WindowAxis> axes, int threads);
  const Tensor& weights() const { return weights_; }

 private:
  struct Packed;

  Tensor weights_;
  int64_t groups_;
  Epilogue epilogue_;
  std::vector<Packed> packed_;
};

/// A product of two row-major stacks of bf16 matrices of equal rank, whose batch axes broadcast. The second comes in as
/// `Buffers::addend`.
std::optional<FloatKernel> plan_bf16_product(const Shape& a, const Shape& b, const Shape& output, DType result,
                                             int threads);

}  // namespace qfuse::kernels
