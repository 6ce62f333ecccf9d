#include "base/strided.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

// Converters from TensorFlow wrap each convolution in transposes. Those move no bytes, but they stand between a layer
// and what could join it.
namespace qfuse::passes {
namespace {

using namespace ops;

AxisOrder permutation_of(const Node& transpose) {
  const int64_t rank = transpose.input(0)->type.rank();
  AxisOrder axes = op_of<Transpose>(transpose).permutation(rank);
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Value* cancel(Match& m) {
  const AxisOrder first = permutation_of(m.node(inner));
  AxisOrder both = permutation_of(m.root());
  for (int64_t& axis : both) axis = first[axis];
  return std::ranges::is_sorted(both) ? m[x] : nullptr;
}

/// Whether it is an image whose channels a transpose has just put last.
bool leaves_image(const Value* value) {
  const Node* node = value ? value->producer : nullptr;
  return node && node->op.is<Transpose>() && value->type.rank() > 2 &&
         permutation_of(*node) == channels_last(value->type.rank());
}

bool is_elementwise(const Node& node) {
  return writes_float(node) && std::ranges::any_of(node.inputs, leaves_image) &&
         (node.op.is<Add, Sub, Mul, Div, Min, Max, Erf>() || as_activation(node));
}

/// f(transpose(x), constant) = transpose(f(x, the constant transposed back))
Value* sink(Match& m) {
  const Node& root = m.root();
  const int64_t rank = root.output()->type.rank();
  const auto can_move = [&](const Value* input) {
    return is_constant_or_absent(input) || (leaves_image(input) && input->type.rank() == rank);
  };
  if (!std::ranges::all_of(root.inputs, can_move)) return nullptr;
  // The search for a row's scale stays next to the value that it is for.
  const std::vector<Node*>& readers = root.output()->readers;
  if (root.op.is<Abs>() && readers.size() == 1 && readers[0]->op.is<ReduceMax>()) return nullptr;
  AxisOrder back = row_major(rank);
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  std::vector<Value*> inputs = root.inputs;
  for (Value*& input : inputs) {
    if (input && !input->constant) {
      input = input->producer->input(0);
    } else if (input && input->constant.size() != 1) {
      Shape shape = input->constant.shape();
      shape.insert(shape.begin(), rank - shape.size(), 1);
      input = m.constant(gather_elements(input->constant, Layout::dense(shape).transposed(back)));
    }
  }
  const Node& transpose = *(*std::ranges::find_if(root.inputs, leaves_image))->producer;
  Value* result = m.emit(transpose, transpose.op, {m.emit(root.op, inputs)});
  result->type.shape = root.output()->type.shape;
  return result;
}

bool pads_all_axes(const Node& node) { return node.op.is<Pad>() && node.input(1)->constant && !node.input(3); }

/// transpose(pad(x)) = pad(transpose(x)), where a window may take the padding.
Value* hoist_over_pad(Match& m) {
  const auto has_window = [](const Node* reader) { return reader->op.is<Conv, MaxPool, AveragePool>(); };
  if (std::ranges::none_of(m.root().output()->readers, has_window)) return nullptr;
  const Node& pad = m.node(inner);
  const std::vector<int64_t> given = pad.input(1)->constant.to_vector<int64_t>();
  std::vector<int64_t> pads;
  for (const size_t side : {size_t{0}, given.size() / 2})
    for (const int64_t axis : permutation_of(m.root())) pads.push_back(given[side + axis]);
  std::vector<Value*> inputs = inputs_with(pad, m.emit(m.root().op, {m[x]}));
  inputs[1] = m.constant(Tensor::vector(pads));
  return m.emit(pad, pad.op, inputs);
}

}  // namespace

void sink_transposes(Rewriter& rewriter) {
  static const Rule rules[] = {
      {fusion::sink_transposes, op<Transpose>(op<Transpose>(x).as(inner).shared()), cancel},
      {fusion::sink_transposes, node(is_elementwise), sink},
      {fusion::sink_transposes, op<Transpose>(node(pads_all_axes, x).as(inner)), hoist_over_pad},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
