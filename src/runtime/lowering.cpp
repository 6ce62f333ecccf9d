#include "runtime/lowering.hpp"

#include "base/thread_budget.hpp"
#include "ops/internal.hpp"
#include "ops/joined_weights.hpp"

namespace qfuse {
namespace {

bool tap(Planner& planner, const Node& node) {
  const auto* tap = node.op.as<ops::Tap>();
  if (tap == nullptr) return false;
  const int64_t rank = node.input(0)->type.rank();
  const AxisOrder order = axis_last(rank, tap->channel_axis);
  Placed value = planner.read(node.input(0), order, Spacing::dense);
  value.layout = value.layout.transposed(order);
  planner.add_step({planner.describe(node, "observe", "callback"),
                    [value, index = tap->index](const Frame& frame) {
                      if (frame.hooks->observe) frame.hooks->observe(index, frame.tensor(value));
                    }},
                   {&value, 1});
  return true;
}

/// Kernels never see a result without elements.
bool empty(Planner& planner, const Node& node) {
  if (node.outputs.size() != 1 || element_count(planner.shape(node.output())) != 0) return false;
  const Placed output = planner.write(node.output(), row_major(node.output()->type.rank()), Spacing::dense);
  planner.add_step({planner.describe(node, "empty", "none")}, {&output, 1});
  return true;
}

void plain(Planner& planner, const Node& node) {
  std::vector<Placed> touched;
  std::vector<std::optional<Placed>> inputs;
  for (const Value* input : node.inputs) {
    inputs.emplace_back();
    if (input) inputs.back() = touched.emplace_back(planner.read(input, row_major(input->type.rank()), Spacing::dense));
  }
  std::vector<Placed> outputs;
  outputs.reserve(node.outputs.size());
  for (const Value* output : node.outputs)
    outputs.push_back(touched.emplace_back(planner.write(output, row_major(output->type.rank()), Spacing::dense)));

  planner.add_step({planner.describe(node, node.op.name(), "plain"),
                    [&node, inputs, outputs, threads = planner.threads()](const Frame& frame) {
                      const ThreadBudget budget(threads);
                      std::vector<Tensor> in;
                      std::vector<Tensor> out;
                      in.reserve(inputs.size());
                      out.reserve(outputs.size());
                      for (const std::optional<Placed>& input : inputs)
                        in.push_back(input ? frame.tensor(*input) : Tensor());
                      for (const Placed& output : outputs) out.push_back(frame.tensor(output));
                      in_context([&] { return to_string(node); }, [&] { node.op.evaluate(in, out); });
                    }},
                   touched);
}

}  // namespace

void lower(Planner& planner, const Node& node) {
  using namespace lowerings;
  if (node.op.is<ops::JoinedWeights>()) return;  // Its layer reads the parts.
  for (const auto lowering :
       {tap,         empty,        view,         concat,    split,         packing,          relabel,
        int8_layer,  int8_product, byte_map,     embedding, recurrent,     dynamic_quantize, dynamic_dequantize,
        float_layer, float_conv,   float_matmul, attention, quantize_rows, quantizing_norm,  softmax,
        reduce,      normalize,    rearrange,    pool,      pointwise,     elementwise})
    if (lowering(planner, node)) return;
  plain(planner, node);
}

kernels::Geometry geometry_of(int64_t batch, std::span<const WindowAxis> axes) {
  const auto from_last = [&](size_t index) { return index < axes.size() ? axes.rbegin()[index] : WindowAxis{}; };
  return {.batch = batch, .y = from_last(1), .x = from_last(0), .z = from_last(2)};
}

}  // namespace qfuse
