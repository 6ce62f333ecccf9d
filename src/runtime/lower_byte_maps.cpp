#include "kernels/map_bytes.hpp"
#include "ops/quantized.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {

bool byte_map(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::MapBytes>();
  if (op == nullptr) return false;
  const Shape shape = planner.shape(node.output());
  const AxisOrder order = op->map.is_per_channel() ? axis_last(std::ssize(shape), op->channel_axis)
                                                   : planner.placed(node.input(0)).layout.order();
  const int64_t channels = order.empty() ? 1 : shape[order.back()];
  StepInfo info =
      planner.describe(node, op->label.empty() ? "requantize" : op->label, formatted("table:{}", active_isa()));
  info.dtype = "int8";
  planner.add_kernel(
      std::move(info),
      kernels::plan_byte_map(op->map, element_count(shape) / channels, channels, active_isa(), planner.threads()),
      {planner.read(node.input(0), order, Spacing::rows), planner.write(node.output(), order, Spacing::rows)});
  return true;
}

}  // namespace qfuse::lowerings
