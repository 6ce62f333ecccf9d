#pragma once

#include "base/strided.hpp"
#include "ops/fused.hpp"
#include "ops/joined_weights.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {

inline Tensor joined(const Node& weights) {
  std::vector<Tensor> parts;
  parts.reserve(weights.inputs.size());
  for (const Value* part : weights.inputs) parts.push_back(part->constant);
  return Op(weights.op.as<ops::JoinedWeights>()->concat).evaluate(parts)[0];
}

/// A Layer node on the real shapes, with channels innermost on both sides.
struct LayerSite {
  const ops::Layer& layer;
  const Value& source;
  Shape stored_shape = to_shape(source.type.shape);
  int64_t batch = 0;
  std::vector<WindowAxis> axes;
  Planner::KernelOperands operands;

  LayerSite(Planner& planner, const Node& node, Spacing spacing) : LayerSite(planner, node) {
    place(planner, node, spacing);
  }

  /// The operands are left to `place`.
  LayerSite(Planner& planner, const Node& node) : layer(*node.op.as<ops::Layer>()), source(*node.input(1)) {
    const Shape input = planner.shape(node.input(0));
    if (layer.conv) axes = layer.conv->window.axes(input, {stored_shape.begin() + 2, stored_shape.end()});
    // A line is an image of one row: oneDNN has only a reference kernel for some convolutions along one axis.
    if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis{});
    batch = layer.conv ? input[0] : element_count(input) / input.back();
  }

  void place(Planner& planner, const Node& node, Spacing spacing, bool channels_first_input = false) {
    const int64_t rank = node.input(0)->type.rank();
    const AxisOrder order = axis_last(rank, layer.channel_axis(rank));
    operands.input = channels_first_input ? planner.read(node.input(0), row_major(rank), Spacing::dense)
                                          : planner.read(node.input(0), order, spacing);
    if (layer.epilogue.has_addend()) operands.addend = planner.read(node.inputs.back(), order, spacing);
    operands.output = planner.write(node.output(), order, spacing);
  }

  /// Our kernels store each result after its own addend was read, so the two can share a buffer that holds nothing
  /// else.
  void offer_addend(Planner& planner) const {
    const auto& [input, output, addend, scratch] = operands;
    const auto fills_buffer = [&](const Operand& value) {
      return planner.buffer(value).bytes == value.layout.size() * size_of(value.dtype);
    };
    if (planner.allows(fusion::add_in_place) && addend && addend->buffer != input.buffer &&
        addend->dtype == output.dtype && fills_buffer(*addend) && fills_buffer(output))
      planner.buffer(output).may_overwrite = addend->buffer;
  }

  int64_t groups() const { return layer.conv ? layer.conv->group : 1; }

  /// With the output channels first, and one axis for each of `axes`.
  Tensor weights() const {
    const Tensor stored = source.constant ? source.constant : joined(*source.producer);
    if (layer.output_axis != 0)
      return gather_elements(stored, Layout::dense(stored.shape()).transposed(AxisOrder{1, 0}));
    Shape shape{stored.shape()[0], stored.shape()[1]};
    for (const WindowAxis& axis : axes) shape.push_back(axis.kernel);
    return stored.reshaped(shape);
  }
};

inline bool is_layer_of(const Node& node, DType weights) {
  return node.op.is<ops::Layer>() && node.input(1)->type.dtype == weights;
}

}  // namespace qfuse::lowerings
