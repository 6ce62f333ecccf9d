#include "kernels/formula.hpp"
#include "kernels/pointwise.hpp"
#include "ops/fused.hpp"
#include "ops/loops.hpp"
#include "runtime/memory_order.hpp"

namespace qfuse::lowerings {
namespace {

using kernels::Walk;

StepInfo describe(const Planner& planner, const Node& node, const ops::Pointwise& op) {
  const DType input = node.input(0)->type.dtype;
  const bool reads_float = is_float(input);
  const bool writes_float = is_float(op.epilogue.dtype);
  const std::string conversion =
      reads_float ? (writes_float ? "cast" : "quantize") : (writes_float ? "dequantize" : "requantize");
  StepInfo info =
      planner.describe(node, op.label.empty() ? conversion : op.label, formatted("pointwise:{}", active_isa()));
  const bool computes_on_bytes = input == DType::u8 && !op.epilogue.only_stores();
  info.dtype = computes_on_bytes || (!reads_float && !writes_float) ? "int8" : "f32";
  return info;
}

/// Whether this is a photo's few planes on their way to a convolution.
bool interleaves(Planner& planner, const Node& node, const ops::Pointwise& op) {
  if (op.epilogue.dtype != DType::u8 || (op.epilogue.channels() > 0 && op.channel_axis != 1) ||
      op.epilogue.has_addend() || !planner.wanted_order(node.output()))
    return false;
  const Layout input = planner.placed(node.input(0)).layout;
  return input.is_dense() && input.shape[1] > 1 && input.shape[1] <= kernels::max_interleaved_planes;
}

/// The input under the output's shape, if it lies so that a walk in this order reads dense rows, or one element for
/// each row.
std::optional<Placed> walkable(Planner& planner, const Value* input, const Shape& shape, const AxisOrder& order) {
  const bool has_rows = input->type.rank() == std::ssize(shape) && planner.lies_in(input, order, Spacing::rows);
  Placed placed = has_rows ? planner.read(input, order, Spacing::rows) : planner.placed(input);
  if (placed.layout.shape != shape) placed.layout = placed.layout.broadcast_to(shape);
  const auto inner = std::find_if(order.rbegin(), order.rend(), [&](int64_t axis) { return shape[axis] > 1; });
  const int64_t step = inner == order.rend() ? 0 : placed.layout.strides[*inner];
  if (step != 0 && step != 1) return std::nullopt;
  return placed;
}

Placed read(Planner& planner, const Value* input, const Shape& shape, const AxisOrder& order) {
  if (std::optional<Placed> placed = walkable(planner, input, shape, order)) return std::move(*placed);
  const int64_t missing = std::ssize(shape) - input->type.rank();
  AxisOrder own;
  for (const int64_t axis : order)
    if (axis >= missing) own.push_back(axis - missing);
  Placed placed = planner.read(input, own, Spacing::dense);
  placed.layout = placed.layout.broadcast_to(shape);
  return placed;
}

/// The order of the first input that is as large as the output, unless some bytes must move anyway: those go to where
/// the next reader wants them.
AxisOrder cheapest_order(Planner& planner, const Node& node, const Shape& shape) {
  const std::optional<AxisOrder> wanted = planner.wanted_order(node.output());
  const auto whole = std::ranges::find_if(node.inputs, [&](const Value* input) {
    return planner.shape(input) == shape && (!input->constant || node.inputs.size() == 1);
  });
  if (whole == node.inputs.end()) return wanted.value_or(row_major(std::ssize(shape)));
  AxisOrder own = planner.placed(*whole).layout.order();
  if (!wanted || own == *wanted) return own;
  const bool moves_nothing = std::ranges::all_of(
      node.inputs, [&](const Value* input) { return input->constant || walkable(planner, input, shape, own); });
  return moves_nothing ? own : *wanted;
}

/// Leads from each element to the index of its constants.
Layout channels_of(const ops::Pointwise& op, const Shape& shape) {
  Layout layout{shape, std::vector<int64_t>(shape.size())};
  if (op.epilogue.channels() > 0) layout.strides[op.channel_axis] = 1;
  return layout;
}

}  // namespace

bool pointwise(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Pointwise>();
  if (op == nullptr) return false;
  const Value* data = node.input(0);
  const Shape shape = planner.shape(node.output());
  const int64_t rank = std::ssize(shape);
  kernels::Pointwise pointwise{data->type.dtype, data->type.quantization.value_or(Quantization{}), op->epilogue};

  if (interleaves(planner, node, *op)) {
    const int64_t pixels = element_count(std::span(shape).subspan(2));
    planner.add_kernel(
        describe(planner, node, *op),
        kernels::plan_interleaving_pointwise(pointwise, shape[0], shape[1], pixels, active_isa(), planner.threads()),
        {planner.read(data, row_major(rank), Spacing::dense),
         planner.write(node.output(), channels_last(rank), Spacing::dense)});
    return true;
  }

  const AxisOrder order = cheapest_order(planner, node, shape);
  const Placed input = read(planner, data, shape, order);
  std::optional<Placed> addend;
  if (op->epilogue.has_addend()) addend = read(planner, node.input(1), shape, order);
  const Placed output = planner.write(node.output(), order, Spacing::rows);
  const Layout nowhere{shape, std::vector<int64_t>(rank)};
  Walk walk = Walk::over({output.layout, input.layout, addend ? addend->layout : nowhere, channels_of(*op, shape)});
  kernels::join_short_rows(pointwise, walk);
  Planner::KernelOperands operands{{input, walk.rows.strides[Walk::input]}, {output, walk.rows.strides[Walk::output]}};
  if (addend) operands.addend = {*addend, walk.rows.strides[Walk::addend]};
  planner.add_kernel(describe(planner, node, *op),
                     kernels::plan_pointwise(pointwise, walk, active_isa(), planner.threads()), operands);
  return true;
}

bool elementwise(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Elementwise>();
  if (op == nullptr) return false;
  const Shape shape = planner.shape(node.output());
  const AxisOrder order = cheapest_order(planner, node, shape);
  std::vector<Placed> touched;
  std::vector<kernels::FormulaInput> inputs;
  std::array<int64_t, Formula::max_inputs> buffers{};
  for (const Value* input : node.inputs) {
    const Placed& placed = touched.emplace_back(read(planner, input, shape, order));
    buffers[inputs.size()] = placed.buffer;
    inputs.push_back({placed.dtype, placed.layout});
  }
  const Placed& output = touched.emplace_back(write_rows(planner, node.output(), order));
  StepInfo info = planner.describe(node, op->label, formatted("pointwise:{}", active_isa()));
  info.dtype = "f32";
  planner.add_step({std::move(info),
                    [buffers, to = output.buffer,
                     kernel = kernels::plan_formula(op->formula, inputs, output.layout, active_isa(),
                                                    planner.threads())](const Frame& frame) {
                      std::array<const std::byte*, Formula::max_inputs> from{};
                      std::ranges::transform(buffers, from.begin(), [&](int64_t at) { return frame.buffers[at]; });
                      kernel(from.data(), frame.buffers[to]);
                    }},
                   touched);
  return true;
}

}  // namespace qfuse::lowerings
