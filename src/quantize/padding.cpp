#include "quantize/padding.hpp"

#include <ranges>

#include "base/float16.hpp"
#include "base/strided.hpp"
#include "ops/shape.hpp"
#include "quantize/selection.hpp"
#include "quantize/streams.hpp"

namespace qfuse {
namespace {

Tensor first_along(const Tensor& tensor, int64_t axis, int64_t count) {
  return gather_elements(tensor, Layout::dense(tensor.shape()).sliced(axis, 0, count));
}

}  // namespace

Padding::Padding(const Graph& graph) : graph_(graph) {
  std::vector<bool> reaches_scores(graph.value_count());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (const Node* softmax = softmax_before(node)) reaches_scores[softmax->output()->id] = true;
    if (multiplies(node) || is_embedding(node) || node.op.is<ops::ShapeOf, ops::Size>() ||
        std::ranges::none_of(node.outputs, [&](const Value* output) { return reaches_scores[output->id]; }))
      continue;
    for (const Value* input : node.inputs)
      if (input) reaches_scores[input->id] = true;
  }
  for (size_t index = 0; index < graph.inputs().size(); ++index)
    if (reaches_scores[graph.inputs()[index]->id]) masks_.push_back(index);
}

std::optional<Padding::Lengths> Padding::lengths_of(const Sample& sample) const {
  if (sample.size() != graph_.inputs().size()) return std::nullopt;
  for (const size_t index : masks_) {
    if (sample[index].rank() < 2 || sample[index].size() != sample[index].shape().back()) continue;
    const std::vector<float> mask = widened(sample[index]).to_vector<float>();
    const auto end = std::ranges::find_if(mask, [](float element) { return element != 1; });
    if (end != mask.begin() && end != mask.end() && std::count(end, mask.end(), 0.0F) == mask.end() - end)
      return Lengths{end - mask.begin(), std::ssize(mask)};
  }
  return std::nullopt;
}

Sample Padding::trimmed(Sample sample) const {
  const std::optional<Lengths> lengths = lengths_of(sample);
  if (!lengths) return sample;
  Sample shorter = sample;
  int64_t cuts = 0;
  for (size_t index = 0; index < sample.size(); ++index) {
    const Dims& declared = graph_.inputs()[index]->type.shape;
    for (int64_t axis = 0; axis < std::min(std::ssize(declared), sample[index].rank()); ++axis)
      if (!declared[axis].is_constant() && sample[index].shape()[axis] == lengths->padded) {
        shorter[index] = first_along(shorter[index], axis, lengths->real);
        ++cuts;
      }
  }
  // A mask that is longer than all other inputs also covers earlier tokens.
  return cuts > 1 && takes(graph_, shorter) ? shorter : sample;
}

Tensor Padding::real_part(const Tensor& value, const Sample& sample) const {
  const std::optional<Lengths> lengths = lengths_of(sample);
  const auto axis = std::ranges::find_if(value.shape(), [](int64_t size) { return size != 1; });
  if (!lengths || axis == value.shape().end() || *axis != lengths->padded) return value;
  return first_along(value, axis - value.shape().begin(), lengths->real);
}

}  // namespace qfuse
