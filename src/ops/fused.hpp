#pragma once

#include <optional>

#include "base/byte_map.hpp"
#include "base/epilogue.hpp"
#include "graph/op.hpp"
#include "ops/conv.hpp"
#include "ops/pool.hpp"

// The operators that passes make and kernels run. Each reads float, bf16 or quantized values, and ends in an epilogue,
// whose addend is its last input.
namespace qfuse::ops {

/// A convolution, or a product with a matrix, whose weights are constant. It is INT8 if they are int8, and bf16 if
/// its data is. Inputs: data, weights, the data's scale and zero point if each run finds them, addend.
struct Layer {
  static constexpr std::string_view name = "Layer";
  /// Absent for a product with a matrix.
  std::optional<Conv> conv{};
  /// The axis of the weights that runs along the output's channels.
  int64_t output_axis = 0;
  Epilogue epilogue{};
  /// What each output channel's int8 weights stand above, where the differences don't fit a byte. Else empty.
  std::vector<int8_t> weight_zero_points{};
  /// What an INT8 layer does to the bytes that its epilogue stores.
  ByteMap byte_map{};
  /// Set if the data comes from a QuantizeRows: its zero point.
  std::optional<int32_t> row_zero_point{};

  int64_t channel_axis(int64_t rank) const { return conv ? 1 : rank - 1; }
  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
};

/// A MatMul of two bf16 stacks of matrices, which sums in float.
struct Bf16Product {
  static constexpr std::string_view name = "MatMul";
  DType dtype = DType::f32;

  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const;
};

/// An epilogue and nothing else. Inputs: data and addend, which broadcast.
struct Pointwise {
  static constexpr std::string_view name = "Pointwise";
  /// What a plan calls it, unless it only changes the type.
  std::string label{};
  Epilogue epilogue{};
  /// The axis of the output that the epilogue's constants run along.
  int64_t channel_axis = 0;

  Type infer(const Operands& in) const;
};

/// An average pool of up to three spatial axes.
struct Average {
  static constexpr std::string_view name = "Average";
  /// Absent for the whole image, of any rank.
  std::optional<AveragePool> pool{};
  Epilogue epilogue{};

  Type infer(const Operands& in) const;
};

/// The type of what an epilogue stores.
Type stored(Dims shape, const Epilogue& epilogue);

/// The name that users know an operator by: for one of these, that of the file's operator at its heart.
std::string_view main_operator(const Op& op);

}  // namespace qfuse::ops
