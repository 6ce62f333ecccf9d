#include "kernels/softmax.hpp"
#include "ops/normalization.hpp"
#include "ops/slices.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {

bool softmax(Planner& planner, const Node& node) {
  const auto* plain = node.op.as<ops::Softmax>();
  const auto* logarithmic = node.op.as<ops::LogSoftmax>();
  if ((plain == nullptr && logarithmic == nullptr) || node.output()->type.dtype != DType::f32) return false;
  const AxisOrder order = planner.placed(node.input(0)).layout.order();
  const Operand input = planner.read(node.input(0), order, Spacing::dense);
  const int64_t axis = normalize_axis(plain ? plain->axis : logarithmic->axis, std::ssize(order));
  const ops::Lines lines(input.layout.transposed(order).shape, std::ranges::find(order, axis) - order.begin());
  const Isa isa = active_isa();
  planner.add_kernel(
      planner.describe(node, node.op.name(), std::format("softmax:{}", isa)),
      kernels::plan_softmax({lines.planes, lines.length, lines.width, plain == nullptr}, isa, planner.threads()),
      {input, planner.write(node.output(), order, Spacing::dense)});
  return true;
}

}  // namespace qfuse::lowerings
