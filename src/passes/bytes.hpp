#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"

// What the passes that select INT8 kernels need to know of the bytes behind a float value.
namespace qfuse::passes {

/// Whether it makes floats of bytes that each run computes, under one scale. The bytes are its first input.
bool dequantizes_activations(const Node& node);
/// Whether it is a DequantizeLinear of constant bytes, with constant parameters.
bool dequantizes_constant(const Node& node);
/// Whether it is a Gather of the rows of such a constant, which has one scale or one for each row.
bool looks_up_bytes(const Node& node);
/// Whether it is such a constant, and INT8 kernels can take it as the weights of a recurrent layer.
bool holds_recurrent_bytes(const Value* value);

/// Bytes of either sign as `dtype`, moved by 128 if that has the other sign.
Tensor as_bytes(const Tensor& bytes, DType dtype);

// These are for a DequantizeLinear of bytes whose parameters are constant.

Tensor unsigned_zero_points(const Node& dequantize);
/// What its bytes stand for once they are unsigned: one entry, or one for each place along its axis.
std::vector<Quantization> meanings_of(const Node& dequantize);
/// Why INT8 kernels cannot multiply by these weights, in sums of `depth` products. Empty if they can.
std::string obstacle_to_int8(const Node& dequantize, int64_t output_axis, int64_t depth);

}  // namespace qfuse::passes
