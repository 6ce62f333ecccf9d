#include "quantize/channel_moves.hpp"

#include <numeric>

#include "ops/activations.hpp"
#include "ops/checks.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/pool.hpp"
#include "ops/resize.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse {
namespace {

using namespace ops;
using Labels = std::vector<Tensor>;

bool has_constant_parameters(const Node& node) {
  return std::ranges::all_of(std::span(node.inputs).subspan(1), passes::is_constant_or_absent);
}

/// Whether the node works within the stretches of elements that share a label.
bool stays_within_labels(const Node& node, const Tensor& labels) {
  if (node.op.is<Relu, LeakyRelu, PRelu>()) return as_activation(node).has_value();
  const auto* resize = node.op.as<Resize>();
  const bool pads_with_zeros = node.op.is<Pad>() && has_constant_parameters(node) && !node.input(3) &&
                               (!node.input(2) || passes::scalar_of(node.input(2)) == 0);
  const bool pools = node.op.is<MaxPool, GlobalMaxPool, AveragePool, GlobalAveragePool>();
  if (!pools && !pads_with_zeros && !(resize && resize->coordinate_transformation_mode != "tf_crop_and_resize"))
    return false;
  for (int64_t axis = 0; axis < labels.rank(); ++axis)
    if (labels.shape()[axis] > 1 && (node.output()->type.shape[axis] != labels.shape()[axis] || (pools && axis > 1) ||
                                     (pads_with_zeros && node.input(1)->constant.to_vector<int64_t>()[axis] != 0)))
      return false;
  return true;
}

/// The axes that the labels run along must come out as a run of axes again.
Labels reshape(const Node& node, const Tensor& labels) {
  const std::span<const Dim> from = node.input(0)->type.shape;
  const std::span<const Dim> to = node.output()->type.shape;
  size_t begin = 0;
  size_t end = from.size();
  while (begin < end && labels.shape()[begin] == 1) ++begin;
  while (begin < end && labels.shape()[end - 1] == 1) --end;
  if (product(from.subspan(begin, end - begin)) != labels.size()) return {};
  for (size_t first = 0; first < to.size(); ++first) {
    if (product(to.first(first)) != product(from.first(begin))) continue;
    Shape shape(to.size(), 1);
    for (size_t axis = first; axis < to.size() && to[axis].is_constant(); ++axis) {
      shape[axis] = to[axis].value();
      if (element_count(shape) == labels.size()) return {labels.reshaped(shape)};
    }
  }
  return {};
}

std::vector<int64_t> picked_axes(const Node& node, int64_t rank) {
  if (const auto* gather = node.op.as<Gather>()) return {normalize_axis(gather->axis, rank)};
  if (const auto* split = node.op.as<Split>()) return {normalize_axis(split->axis, rank)};
  if (node.input(3)) return normalize_axes(node.input(3)->constant.to_vector<int64_t>(), rank);
  std::vector<int64_t> axes(node.input(1)->constant.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Labels evaluate(const Node& node, const Tensor& labels) {
  std::vector<Tensor> inputs{labels};
  for (const Value* input : std::span(node.inputs).subspan(1)) inputs.push_back(input ? input->constant : Tensor());
  Labels outputs = node.op.evaluate(inputs);
  return std::ranges::count(outputs, 0, &Tensor::size) == 0 ? outputs : Labels{};
}

Labels pick(const Node& node, const Tensor& labels) {
  if (!has_constant_parameters(node)) return {};
  const std::vector<int64_t> axes = picked_axes(node, labels.rank());
  const auto is_spelled_out = [&](int64_t axis) { return node.input(0)->type.shape[axis] == labels.shape()[axis]; };
  if (std::ranges::all_of(axes, is_spelled_out)) return evaluate(node, labels);
  const bool keeps_them = node.output()->type.rank() == labels.rank() &&
                          std::ranges::all_of(axes, [&](int64_t axis) { return labels.shape()[axis] == 1; });
  return keeps_them ? Labels(node.outputs.size(), labels) : Labels{};
}

Labels concatenate(const Node& node, const LabelsOf& labels_of) {
  const int64_t rank = node.output()->type.rank();
  const int64_t axis = normalize_axis(node.op.as<Concat>()->axis, rank);
  Labels parts;
  for (const Value* part : node.inputs) {
    if (!part->type.shape[axis].is_constant()) return {};
    Shape shape(rank, 1);
    shape[axis] = part->type.shape[axis].value();
    const Tensor labels = labels_of(part);
    if (labels && labels.shape() != shape) return {};
    parts.push_back(labels ? labels : Tensor::zeros(DType::i64, shape));
  }
  return std::ranges::any_of(node.inputs, [&](const Value* part) { return !!labels_of(part); })
             ? node.op.evaluate(parts)
             : Labels{};
}

}  // namespace

Labels move_labels(const Node& node, const LabelsOf& labels_of) {
  if (node.op.is<Concat>()) return concatenate(node, labels_of);
  const Tensor labels = labels_of(node.input(0));
  if (!labels) return {};
  if (node.op.reshapes()) return reshape(node, labels);
  if (node.op.is<Transpose>()) return evaluate(node, labels);
  if (node.op.is<Slice, Gather, Split>()) return pick(node, labels);
  return stays_within_labels(node, labels) ? Labels{labels} : Labels{};
}

}  // namespace qfuse
