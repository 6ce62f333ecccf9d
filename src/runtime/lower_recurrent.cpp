#include "kernels/recurrent.hpp"
#include "ops/recurrent.hpp"
#include "ops/recurrent_steps.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

template <class T>
T* at(const Frame& frame, const std::optional<Placed>& value) {
  return value ? frame.at<T>(*value) : nullptr;
}

}  // namespace

bool recurrent(Planner& planner, const Node& node) {
  using ops::Recurrent;
  const auto* op = node.op.as<ops::RecurrentSteps>();
  if (op == nullptr) return false;
  const Shape shape = planner.shape(node.input(Recurrent::data));
  const bool batch_first = op->batch_first;
  const kernels::Sequences sequences{shape[batch_first ? 1 : 0], shape[batch_first ? 0 : 1], batch_first};
  const Tensor& values = node.input(Recurrent::recurrence_weights)->constant;
  const bool few_rows = values.dtype() == DType::f32 && sequences.batch <= 2;
  const auto pack = [&] {
    return std::make_unique<kernels::RecurrenceWeights>(values, op->recurrence, few_rows, active_isa(),
                                                        planner.weights().heap);
  };
  const kernels::RecurrentKernel kernel =
      kernels::plan_recurrent(planner.weights().of(node, pack, few_rows ? 1 : 0), sequences, planner.threads());

  std::vector<Placed> touched;
  const auto read = [&](size_t index, const AxisOrder& order) -> std::optional<Placed> {
    if (node.input(index) == nullptr) return std::nullopt;
    return touched.emplace_back(planner.read(node.input(index), order, Spacing::dense));
  };
  const auto write = [&](size_t index, const AxisOrder& order) -> std::optional<Placed> {
    if (index >= node.outputs.size()) return std::nullopt;
    return touched.emplace_back(planner.write(node.outputs[index], order, Spacing::dense));
  };
  const AxisOrder state_order = batch_first ? AxisOrder{1, 0, 2} : row_major(3);
  // A step's directions lie side by side, which is how the next layer takes them.
  const AxisOrder output_order = batch_first ? row_major(4) : AxisOrder{0, 2, 1, 3};
  const auto run = [&node, walk = kernel.run, inputs = read(Recurrent::data, row_major(3)),
                    lengths = read(Recurrent::sequence_lengths, row_major(1)),
                    hidden = read(Recurrent::initial_hidden, state_order),
                    cell = read(Recurrent::initial_cell, state_order), outputs = write(0, output_order),
                    last_hidden = write(1, state_order), last_cell = write(2, state_order),
                    scratch = touched.emplace_back(planner.scratch(kernel.scratch_bytes))](const Frame& frame) {
    in_context([&] { return formatted("node '{}'", node.name); },
               [&] {
                 walk({at<float>(frame, inputs), at<int32_t>(frame, lengths), at<float>(frame, hidden),
                       at<float>(frame, cell), at<float>(frame, outputs), at<float>(frame, last_hidden),
                       at<float>(frame, last_cell), frame.at(scratch)});
               });
  };
  StepInfo info = planner.describe(node, op->original.name(), formatted("recurrent:{}", active_isa()));
  info.dtype = arithmetic_of(values.dtype());
  planner.add_step({std::move(info), run}, touched);
  return true;
}

}  // namespace qfuse::lowerings
