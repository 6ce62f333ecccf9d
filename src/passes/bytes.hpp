#pragma once

#include <string>
#include <vector>

#include "graph/rewrite.hpp"
#include "ops/fused.hpp"
#include "passes/target.hpp"

// What the passes that select INT8 kernels need to know of the bytes behind a float value.
namespace qfuse::passes {

/// Less a zero point, a weight may be twice as large.
inline constexpr int64_t max_depth_with_zero_points = Target::max_int8_depth / 2;

/// Whether it is a quantize or a requantize.
bool converts_to_bytes(const Node& node);
/// Whether it makes floats of bytes that each run computes, under one scale. The bytes are its first input.
bool dequantizes_activations(const Node& node);
/// Whether it is a DequantizeLinear of constant bytes, with constant parameters.
bool dequantizes_constant(const Node& node);
/// Whether it is a Gather of the rows of such a constant, which has one scale or one for each row.
bool looks_up_bytes(const Node& node);
/// Whether it is such a constant, and INT8 kernels can take it as the weights of a recurrent layer.
bool holds_recurrent_bytes(const Value* value);
/// Whether it is a Resize that only picks elements, and fills in no value of its own.
bool is_nearest_resize(const Node& node);

/// Bytes of either sign as `dtype`, moved by 128 if that has the other sign.
Tensor as_bytes(const Tensor& bytes, DType dtype);
/// A file's bytes of either sign, as the unsigned ones that kernels read.
Value* unsigned_bytes(Match& m, Value* raw);
/// The same for the zero point of `bytes`, which may be absent.
Value* unsigned_zero_point(Match& m, const Value* bytes, Value* given);
/// A layer's int8 weights, from constant bytes and their optional zero points. Gives it those that must stay apart.
Value* take_weights(Match& m, ops::Layer& layer, Value* bytes, const Value* zero_points);

/// The same from a DequantizeLinear, whose scales and that of the data go into the epilogue. Null if it declines.
Value* take_dequantized_weights(Match& m, ops::Layer& layer, const Node& dequantize, float data_scale);

// These are for a DequantizeLinear of bytes whose parameters are constant.

/// What its bytes stand for once they are unsigned: one entry, or one for each place along its axis.
std::vector<Quantization> meanings_of(const Node& dequantize);
/// Why INT8 kernels cannot multiply by these weights, in sums of `depth` products. Empty if they can.
std::string obstacle_to_int8(const Node& dequantize, int64_t output_axis, int64_t depth);

}  // namespace qfuse::passes
