#include "runtime/planner.hpp"

#include <ranges>

#include "base/strided.hpp"
#include "graph/folding.hpp"
#include "ops/fused.hpp"
#include "ops/loops.hpp"
#include "ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/quantized.hpp"
#include "ops/resize.hpp"
#include "ops/shape.hpp"
#include "runtime/lowering.hpp"
#include "runtime/memory_plan.hpp"

namespace qfuse {
namespace {

std::optional<Operand> as_operand(const Placed& value, const AxisOrder& order, Spacing spacing) {
  const std::optional<int64_t> stride = value.layout.row_stride(order);
  if (!stride || (spacing == Spacing::dense && !value.layout.is_dense(order))) return std::nullopt;
  return Operand{value, *stride};
}

Operand dense_operand(const Placed& value, const AxisOrder& order) {
  return {value, order.empty() ? 1 : value.layout.shape[order.back()]};
}

template <class Work>
void for_each_node(const Graph& graph, const Work& work) {
  for (const Node& node : graph.nodes())
    in_context([&] { return formatted("node '{}' ({})", node.name, ops::main_operator(node.op)); },
               [&] { work(node); });
}

/// By value id. Readers come before their producers here, so that a wish travels all the way up.
std::vector<bool> find_channels_last_wishes(const Graph& graph) {
  std::vector<bool> wanted(graph.value_count());
  const auto wants = [&](const Node& node) -> bool {
    if (const auto* layer = node.op.as<ops::Layer>()) return layer->conv.has_value();
    if (node.op.is<ops::Pointwise, ops::MapBytes, ops::Concat, ops::DynamicQuantizeLinear>())
      return wanted[node.output()->id];
    if (node.op.is<ops::Elementwise, ops::Normalize, ops::Pad, ops::Resize>()) return wanted[node.output()->id];
    if (node.op.is<ops::Slice, ops::Split>())
      return std::ranges::any_of(node.outputs, [&](const Value* part) -> bool { return wanted[part->id]; });
    return node.op.is<ops::Average, ops::MaxPool, ops::GlobalMaxPool>();
  };
  for (const Node& node : graph.nodes() | std::views::reverse)
    if (wants(node))
      for (const Value* input : node.inputs)
        if (input && input->type.rank() == node.output()->type.rank()) wanted[input->id] = true;
  return wanted;
}

}  // namespace

Planner::Planner(const Graph& graph, const CompileOptions& options, PackedWeights& weights, bool for_reading)
    : graph_(graph),
      options_(options),
      weights_(weights),
      for_reading_(for_reading),
      placements_(graph.value_count()),
      wanted_channels_last_(find_channels_last_wishes(graph)) {
  for (int64_t id = 0; id < graph.value_count(); ++id) facts_.push_back(graph.value(id));
}

Plan Planner::plan(std::span<const Fact> inputs) && {
  for (int64_t index = 0; const Value* input : graph_.inputs()) {
    const Shape shape = to_shape(inputs[index].type.shape);
    facts_[input->id] = &inputs[index];
    alias(input, allocate(input->type.dtype, shape, row_major(std::ssize(shape))));
    plan_.buffers.back().home = Buffer::Home::input;
    plan_.buffers.back().place = index++;
  }
  // All shapes come first, because a producer may write into a concat that lies ahead.
  for_each_node(graph_, [&](const Node& node) { infer(node); });
  for_each_node(graph_, [&](const Node& node) {
    if (!is_constant(node)) lower(*this, node);
  });
  for (int64_t index = 0; index < std::ssize(graph_.outputs()); ++index) place_output(index);
  plan_.arena_bytes = place_in_arena(plan_.buffers);
  for (const Buffer& buffer : plan_.buffers)
    if (buffer.may_overwrite) plan_.steps[buffer.first_step].info.fusions.emplace_back(fusion::add_in_place);
  return std::move(plan_);
}

Operands Planner::operands(const Node& node) const {
  std::vector<const Fact*> facts;
  facts.reserve(node.inputs.size());
  for (const Value* input : node.inputs) facts.push_back(input ? facts_[input->id] : nullptr);
  return Operands(std::move(facts));
}

/// Inference runs again on the real sizes, and checks them. What depends only on sizes is computed now, once.
void Planner::infer(const Node& node) {
  std::vector<Fact> outputs = infer_and_fold(node.op, operands(node));
  for (size_t i = 0; i < outputs.size(); ++i) {
    require(outputs[i].type.has_rank && all_constant(outputs[i].type.shape),
            "the shape of its output depends on the data in a way that is not supported");
    if (outputs[i].constant) plan_.own_constant_bytes += outputs[i].constant.byte_size();
    facts_[node.outputs[i]->id] = &inferred_.emplace_back(std::move(outputs[i]));
  }
}

bool Planner::is_constant(const Node& node) const {
  return !node.outputs.empty() && facts_[node.output()->id]->constant;
}

Placed Planner::allocate(DType dtype, const Shape& shape, const AxisOrder& order) {
  plan_.buffers.push_back({.bytes = checked_multiply(element_count(shape), size_of(dtype))});
  return {std::ssize(plan_.buffers) - 1, dtype, Layout::dense(shape, order)};
}

Operand Planner::scratch(int64_t bytes) { return dense_operand(allocate(DType::u8, {bytes}, {0}), {0}); }

void Planner::alias(const Value* value, Placed where) { placements_[value->id].push_back(std::move(where)); }

Placed Planner::place_constant(Tensor elements, Layout layout) {
  const DType dtype = elements.dtype();
  plan_.buffers.push_back(
      {.home = Buffer::Home::constant, .bytes = elements.byte_size(), .constant = std::move(elements)});
  return {std::ssize(plan_.buffers) - 1, dtype, std::move(layout)};
}

Placed Planner::placed(const Value* value) {
  if (!is_placed(value)) {
    const Tensor& constant = facts_[value->id]->constant;
    alias(value, place_constant(constant, Layout::dense(constant.shape())));
  }
  return placements_[value->id].front();
}

Placed Planner::reorder(const Value* value, const AxisOrder& order) {
  const Placed from = placed(value);
  const Placed to = allocate(from.dtype, from.layout.shape, order);
  StepInfo info{"reorder", "strided copy", arithmetic_of(from.dtype), {}, 0, {}, to_string(facts_[value->id]->type)};
  add_folded_origins(value, info.nodes);
  add_copy(std::move(info), {&from, 1}, {&to, 1});
  alias(value, to);
  return to;
}

std::optional<Operand> Planner::find(const Value* value, const AxisOrder& order, Spacing spacing) {
  placed(value);
  for (const Placed& copy : placements_[value->id])
    if (std::optional<Operand> operand = as_operand(copy, order, spacing)) return operand;
  return std::nullopt;
}

Operand Planner::read(const Value* value, const AxisOrder& order, Spacing spacing) {
  if (const std::optional<Operand> operand = find(value, order, spacing)) return *operand;
  const Tensor& constant = facts_[value->id]->constant;
  if (!constant) return dense_operand(reorder(value, order), order);
  // A constant is reordered now, and not in each run.
  plan_.own_constant_bytes += constant.byte_size();
  alias(value, place_constant(gather_elements(constant, Layout::dense(constant.shape()).transposed(order)),
                              Layout::dense(constant.shape(), order)));
  return dense_operand(placements_[value->id].back(), order);
}

std::optional<Operand> Planner::write_into_concat(const Value* value, const AxisOrder& order, Spacing spacing) {
  const auto reader = std::ranges::find_if(value->readers, [](const Node* node) { return node->op.is<ops::Concat>(); });
  if (reader == value->readers.end() || !allows(fusion::concat_in_place)) return std::nullopt;
  // An empty part has no order, so it must not choose the concat's.
  if (element_count(shape(value)) == 0) return std::nullopt;
  const Node& concat = **reader;
  const int64_t axis = normalize_axis(concat.op.as<ops::Concat>()->axis, value->type.rank());
  int64_t start = 0;
  for (auto part = concat.inputs.begin(); *part != value; ++part) start += shape(*part)[axis];
  const auto part_of = [&](Placed whole) {
    whole.layout = whole.layout.sliced(axis, start, shape(value)[axis]);
    return as_operand(whole, order, spacing);
  };
  if (!is_placed(concat.output())) {
    const bool suits_readers = wanted_order(concat.output()).value_or(order) == order;
    if (!suits_readers || !part_of({.layout = Layout::dense(shape(concat.output()), order)})) return std::nullopt;
    write(concat.output(), order, spacing);
  }
  return part_of(placed(concat.output()));
}

Operand Planner::write(const Value* value, const AxisOrder& order, Spacing spacing) {
  std::optional<Operand> operand = write_into_concat(value, order, spacing);
  if (!operand) operand = dense_operand(allocate(value->type.dtype, shape(value), order), order);
  alias(value, *operand);
  return *operand;
}

std::optional<AxisOrder> Planner::wanted_order(const Value* value) const {
  if (!wanted_channels_last_[value->id]) return std::nullopt;
  return channels_last(value->type.rank());
}

/// An output that fills a buffer of the arena is written straight into the caller's tensor instead.
void Planner::place_output(int64_t index) {
  const Value* value = graph_.outputs()[index].value;
  const AxisOrder order = row_major(value->type.rank());
  Placed output = read(value, order, Spacing::dense);
  if (buffer(output).home != Buffer::Home::arena ||
      buffer(output).bytes != output.layout.size() * size_of(output.dtype))
    output = reorder(value, order);
  buffer(output).home = Buffer::Home::output;
  buffer(output).place = index;
  plan_.outputs.push_back(output);
}

}  // namespace qfuse
