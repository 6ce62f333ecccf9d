#include "formats/onnx/known_sequences.hpp"

#include "ops/movement.hpp"
#include "ops/registry.hpp"
#include "ops/sequences.hpp"
#include "ops/shape.hpp"

namespace qfuse::onnx {
namespace {

using namespace ops;

/// A longer one is better left to the run than spelled out.
constexpr int64_t max_items = 1024;

std::vector<Value*> add(Graph& graph, const std::string& name, Op op, std::vector<Value*> inputs) {
  std::string own_name = formatted("{}/{}", name, op.name());
  Node& node = graph.add_node(std::move(op), std::move(inputs), std::move(own_name));
  node.origins = {name};
  return node.outputs;
}

Value* list_of(Graph& graph, const Shape& integers) { return graph.add_constant(Tensor::vector(integers)); }

/// Counted from the front, if it is a constant below `limit`.
std::optional<int64_t> position_of(const Value* position, int64_t count, int64_t limit) {
  if (!position || !position->constant || position->constant.size() != 1) return std::nullopt;
  const int64_t given = position->constant.to_vector<int64_t>()[0];
  if (given < -count || given >= limit) return std::nullopt;
  return given < 0 ? given + count : given;
}

std::optional<std::vector<Value*>> parts_of(Graph& graph, const Node& node, const SplitToSequence& op) {
  Value* data = node.input(0);
  Value* sizes = node.input(1);
  if (!data->type.has_rank || (sizes && !sizes->type.has_rank)) return std::nullopt;
  if (!sizes || sizes->type.rank() == 0) {
    const Dim& length = data->type.shape[normalize_axis(op.axis, data->type.rank())];
    if (!length.is_constant() || length.value() > max_items * max_items || (sizes && !sizes->constant))
      return std::nullopt;
    sizes = list_of(graph, SplitToSequence::part_sizes(length.value(), sizes ? sizes->constant : Tensor()));
  }
  const Dim count = product(sizes->type.shape);
  if (!count.is_constant() || count == 0 || count.value() > (sizes->constant ? max_items : longest_size_list))
    return std::nullopt;
  std::vector<Value*> parts = add(graph, node.name, Split{op.axis}, {data, sizes});
  if (!node.input(1) && op.keepdims == 0)
    for (Value*& part : parts) part = add(graph, node.name, Squeeze{}, {part, list_of(graph, {op.axis})})[0];
  return parts;
}

}  // namespace

const KnownSequences::Items* KnownSequences::items_of(const Value* sequence) const {
  const auto found = items_.find(sequence);
  return found == items_.end() ? nullptr : &found->second;
}

Value* KnownSequences::shortcut(NodeDraft& node) const {
  Value* sequence = node.inputs.empty() ? nullptr : node.inputs[0];
  if (!sequence || !sequence->type.is_sequence) return nullptr;
  if (node.op_type == "Identity" || node.op_type == "Optional" || node.op_type == "OptionalGetElement") return sequence;
  const Items* items = items_of(sequence);
  if (!items || items->empty()) return nullptr;
  const int64_t count = std::ssize(*items);
  if (node.op_type == "SequenceLength") return node.graph.add_constant(Tensor::scalar(count));
  if (node.op_type == "SequenceAt" && node.inputs.size() == 2) {
    const std::optional<int64_t> position = position_of(node.inputs[1], count, count);
    return position ? add(node.graph, node.name, Identity{}, {(*items)[*position]})[0] : nullptr;
  }
  if (node.op_type != "ConcatFromSequence") return nullptr;
  const ConcatFromSequence op = *make_op(node.op_type, node.attributes).as<ConcatFromSequence>();
  Items parts = *items;
  if (op.new_axis != 0)
    for (Value*& part : parts)
      part = add(node.graph, node.name, Unsqueeze{}, {part, list_of(node.graph, {op.axis})})[0];
  return add(node.graph, node.name, Concat{op.axis}, parts)[0];
}

void KnownSequences::note(Graph& graph, const Value* made) {
  if (!made->type.is_sequence || !made->producer || items_of(made)) return;
  const Node& node = *made->producer;
  const Op op = node.op.revealed();
  if (op.is<SequenceEmpty, SequenceConstruct>()) items_[made] = op.is<SequenceEmpty>() ? Items{} : node.inputs;
  if (const auto* split = op.as<SplitToSequence>())
    if (const auto parts = parts_of(graph, node, *split)) items_[made] = *parts;
  const Items* before = op.is<SequenceInsert, SequenceErase>() ? items_of(node.input(0)) : nullptr;
  if (!before || std::ssize(*before) >= max_items) return;
  Items items = *before;
  const bool inserts = op.is<SequenceInsert>();
  const int64_t last = std::ssize(items) - (inserts ? 0 : 1);
  const Value* given = node.input(inserts ? 2 : 1);
  const int64_t position = given ? position_of(given, std::ssize(items), last + 1).value_or(-1) : last;
  if (position < 0) return;
  if (inserts)
    items.insert(items.begin() + position, node.input(1));
  else
    items.erase(items.begin() + position);
  items_[made] = std::move(items);
}

}  // namespace qfuse::onnx
