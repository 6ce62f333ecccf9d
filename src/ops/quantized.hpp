#pragma once

#include "base/byte_map.hpp"
#include "base/epilogue.hpp"
#include "graph/op.hpp"

// The operators on bytes that passes make, beside the layers. Their bytes and zero points are unsigned.
namespace qfuse::ops {

/// Dequantizes by a scale and a zero point that each run computes. Inputs: bytes, scale, zero point.
struct DynamicDequantize {
  static constexpr std::string_view name = "DynamicDequantize";

  Type infer(const Operands& in) const { return {DType::f32, in[0].shape}; }
};

/// A MatMul of two tensors of bytes. Inputs: the first one, its scale and its zero point, then the same of the second.
struct Int8Product {
  static constexpr std::string_view name = "MatMul";
  /// Has no addend and no values per channel.
  Epilogue epilogue{};

  Type infer(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const { return product(output.shape) * in[0].shape.back(); }
};

/// Picks rows of a constant table of bytes. Inputs: table, indices.
struct Embedding {
  static constexpr std::string_view name = "Gather";
  /// One for the whole table, or one for each row.
  std::vector<Quantization> meanings;
  /// Absent for a float result.
  std::optional<Quantization> output{};

  Type infer(const Operands& in) const;
};

/// An elementwise function of one quantized value.
struct MapBytes {
  static constexpr std::string_view name = "MapBytes";
  /// What a plan calls it, unless it only changes the scale.
  std::string label;
  ByteMap map;
  /// The axis that the map's bounds run along.
  int64_t channel_axis = 0;

  Type infer(const Operands& in) const;
};

}  // namespace qfuse::ops
