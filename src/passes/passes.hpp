#pragma once

#include "graph/rewrite.hpp"
#include "passes/fusions.hpp"

namespace qfuse {

/// What the kernels can do, as far as passes need to know.
struct Target {
  /// Our convolutions and pools have one or two spatial axes.
  static constexpr int64_t max_image_rank = 4;
  /// oneDNN's have up to three.
  static constexpr int64_t max_float_conv_rank = 5;
  /// 255 * 128 * depth must fit in 32 bits.
  static constexpr int64_t max_int8_depth = 1 << 16;
  /// oneDNN takes at most 32 post-operations.
  static constexpr size_t max_stages = 16;
};

/// Turns a graph of ONNX's operators into one of the operators that the runtime has kernels for.
std::vector<Declined> optimize(Graph& graph, const Switches& switches);

namespace passes {

// The passes, in the order in which `optimize` runs them.

/// Evaluates what has only constant inputs. The dequantizing of 8-bit weights stays, unless `weights_too`.
void fold_constants(Rewriter& rewriter, bool weights_too);
/// Rewrites within ONNX's own operators, so that its result can still be saved.
void simplify(Rewriter& rewriter);
/// Computes sizes from their formulas, so that no Shape node keeps an inner value from being fused away.
void fold_sizes(Rewriter& rewriter);
/// Turns Q/DQ pairs into quantized values, with a Pointwise on either side.
void type_quantized_values(Rewriter& rewriter);
/// Turns convolutions, matrix products, activations and averages into Layer, Pointwise and Average.
void select_kernels(Rewriter& rewriter);
/// Moves quantize up and dequantize down, past the operators that only move or pick elements.
void keep_int8(Rewriter& rewriter);
/// Joins batch norm, activations and a residual add to the layer before them.
void fuse_layers(Rewriter& rewriter);
/// Makes a layer between dequantized data and weights multiply their integers, and rescale the sums afterwards.
void select_int8_layers(Rewriter& rewriter);
/// Joins what is left of the Pointwise nodes to each other and to average pools.
void chain_pointwise(Rewriter& rewriter);
/// Folds the rescaling of an INT8 layer's sums back into it.
void fold_rescaling(Rewriter& rewriter);

}  // namespace passes
}  // namespace qfuse
