#pragma once

#include "graph/rewrite.hpp"
#include "passes/fusions.hpp"
#include "passes/precision.hpp"
#include "passes/target.hpp"

namespace qfuse {

/// Refuses a precision that there is not, and a node to keep in float that the graph and its subgraphs don't have.
void check_precision(const Graph& graph, const Precision& precision);

struct Optimized {
  std::vector<Declined> declined;
  /// Graphs that run first, in this order. Each makes a grid of the tokens to compute. Its places and the grid itself
  /// are two more inputs of all graphs that follow.
  std::vector<Graph> preludes;
};

/// Turns one region of ONNX's operators into one of the operators that the runtime has kernels for. With
/// `skip_padding`, its outputs may get zeros at padded positions.
Optimized optimize(Graph& graph, const Switches& switches, const Precision& precision, bool skip_padding);

namespace passes {

// The passes, in the order in which `optimize` runs them.

/// Moves a Transpose between dequantized weights and their layer onto the bytes. The next pass starts with this.
void transpose_quantized_weights(Rewriter& rewriter);
/// Evaluates what has only constant inputs, and takes the branches that are certain. The dequantizing of 8-bit weights
/// stays, unless `weights_too`.
void fold_constants(Rewriter& rewriter, bool weights_too);
/// Spells products of integers that become floats, and padding before a Q/DQ pair, as INT8 layers are selected by.
void respell_quantized(Rewriter& rewriter);
/// Spells a transposed convolution as an ordinary one, whose channels are then spread over the pixels.
void expand_deconvolutions(Rewriter& rewriter);
/// Rewrites within ONNX's own operators, so that its result can still be saved.
void simplify(Rewriter& rewriter);
/// Two parts of that. One moves the transposes around a channels-last model's layers until they cancel.
void sink_transposes(Rewriter& rewriter);
/// The other makes a constant padding the own of the convolution or the pool behind it.
void fold_pads(Rewriter& rewriter);
/// Computes sizes from their formulas, so that no Shape node keeps an inner value from being fused away.
void fold_sizes(Rewriter& rewriter);
/// Turns a Q/DQ pair that has a scale for each token into RoundRows.
void match_row_scales(Rewriter& rewriter);
/// Turns attention into Attend, with its masks in the smallest form that means the same.
void match_attention(Rewriter& rewriter);
/// Turns Q/DQ pairs into quantized values, with a Pointwise on either side.
void type_quantized_values(Rewriter& rewriter);
/// Turns the elementwise nodes between one quantized value and the next into a table, or into bounds.
void map_bytes(Rewriter& rewriter, bool conversions_too);
/// Turns layer, instance, group and RMS norms into Normalize, also where they are spelled out.
void select_norms(Rewriter& rewriter);
/// Turns an activation that is spelled as several nodes into one.
void match_formulas(Rewriter& rewriter);
/// Splits a recurrent layer into a Layer for the data of all steps, and the steps themselves.
void select_recurrences(Rewriter& rewriter);
/// Whether that pass takes the node.
bool has_recurrent_kernel(const Node& node);
/// Turns convolutions, matrix products, activations, arithmetic and averages into Layer, Pointwise and Average.
void select_kernels(Rewriter& rewriter);
/// Makes a layer behind a RoundRows multiply the bytes.
void select_row_layers(Rewriter& rewriter);
/// Brings activations and scales next to their layers, from behind reshapes, transposes and Shape nodes.
void uncover_epilogues(Rewriter& rewriter);
/// Moves quantize up and dequantize down, past the operators that only move or pick elements.
void keep_int8(Rewriter& rewriter, bool through_splits);
/// Joins batch norm, activations and a residual add to the layer before them.
void fuse_layers(Rewriter& rewriter);
/// Makes a layer between dequantized data and weights multiply their integers, and rescale the sums afterwards.
void select_int8_layers(Rewriter& rewriter);
/// The same for a MatMul of two dequantized values.
void select_int8_products(Rewriter& rewriter);
/// Joins what is left of the Pointwise nodes to each other, to norms and to average pools.
void chain_pointwise(Rewriter& rewriter);
/// Folds the rescaling of an INT8 layer's sums back into it.
void fold_rescaling(Rewriter& rewriter);
/// Joins an add, an activation or a table to the INT8 layer whose bytes it reads.
void continue_int8_layers(Rewriter& rewriter);
/// Gives the INT8 kernels a MatMulInteger or a ConvInteger whose sums stay integers.
void select_integer_sums(Rewriter& rewriter);
/// Makes a Concat that extends an earlier one read that one, so that DenseNet's can share one buffer.
void nest_concats(Graph& graph);
/// Moves the stride of 1×1 convolutions into the layers before them.
void skip_unread_pixels(Graph& graph);
/// Makes float layers and matrix products read bf16, which their producers then write.
void select_bf16(Graph& graph, const Precision& precision, bool fold_casts);
/// Makes the nodes of which only one token is read compute only that one.
void pick_token_early(Rewriter& rewriter);
/// Makes one layer of those that multiply the same rows, with a Slice for each.
void merge_layers(Graph& graph);
/// Makes nodes run without the padding that no output sees.
Optimized pack_tokens(Rewriter& rewriter, bool skip_padding);
/// Turns what is left of the elementwise operators on floats and booleans into Elementwise, and joins those.
void join_elementwise(Rewriter& rewriter);

}  // namespace passes
}  // namespace qfuse
