#include "kernels/norm.hpp"
#include "kernels/reduction.hpp"
#include "kernels/softmax.hpp"
#include "ops/loops.hpp"
#include "ops/normalization.hpp"
#include "ops/ranking.hpp"
#include "ops/reduce.hpp"
#include "runtime/memory_order.hpp"

namespace qfuse::lowerings {
namespace {

using Fold = kernels::Reduction::Fold;

StepInfo describe(const Planner& planner, const Node& node, std::string_view op, std::string_view kernel) {
  StepInfo info = planner.describe(node, op, formatted("{}:{}", kernel, active_isa()));
  info.dtype = "f32";
  return info;
}

bool has_floats(const Planner& planner, const Value* value) {
  return value->type.dtype == DType::f32 && element_count(planner.shape(value)) > 0;
}

/// The output keeps the order of the axes that are left.
Planner::KernelOperands operands_of(Planner& planner, const Node& node, const AxisOrder& order,
                                    const std::vector<int64_t>& axes) {
  const bool keeps_axes = node.output()->type.rank() == std::ssize(order);
  AxisOrder left;
  for (const int64_t axis : order)
    if (std::ranges::count(axes, axis) == 0)
      left.push_back(axis - std::ranges::count_if(axes, [&](int64_t gone) { return gone < axis; }));
  return {planner.read(node.input(0), order, Spacing::dense),
          planner.write(node.output(), keeps_axes ? order : left, Spacing::dense)};
}

template <class Reduce>
bool reduce_as(Planner& planner, const Node& node, Fold fold) {
  const auto* op = node.op.as<Reduce>();
  if (op == nullptr || !has_floats(planner, node.input(0))) return false;
  const std::vector<int64_t> axes = op->axes(planner.operands(node));
  const AxisOrder order = order_joining(planner, node.input(0), axes);
  const ops::Lines lines = lines_along(planner.shape(node.input(0)), order, axes);
  const float divisor = node.op.is<ops::ReduceMean>() ? static_cast<float>(lines.length) : 1;
  const kernels::Reduction reduction{lines.planes, lines.length, lines.width,
                                     fold,         divisor,      node.op.is<ops::ReduceL2>()};
  Planner::KernelOperands operands = operands_of(planner, node, order, axes);
  if (reduction.scratch_bytes() > 0) operands.scratch = planner.scratch(reduction.scratch_bytes());
  planner.add_kernel(describe(planner, node, node.op.name(), "reduce"),
                     kernels::plan_reduction(reduction, active_isa(), planner.threads()), operands);
  return true;
}

bool rank(Planner& planner, const Node& node) {
  const ops::ArgExtreme* op = node.op.as<ops::ArgMax>();
  if (op == nullptr) op = node.op.as<ops::ArgMin>();
  if (op == nullptr || !has_floats(planner, node.input(0))) return false;
  const std::vector axes{normalize_axis(op->axis, node.input(0)->type.rank())};
  const AxisOrder order = order_joining(planner, node.input(0), axes);
  const ops::Lines lines = lines_along(planner.shape(node.input(0)), order, axes);
  if (lines.length > INT32_MAX) return false;
  const kernels::Ranking ranking{lines.planes, lines.length, lines.width, node.op.is<ops::ArgMin>(),
                                 op->select_last_index != 0};
  planner.add_kernel(describe(planner, node, node.op.name(), "reduce"),
                     kernels::plan_ranking(ranking, active_isa(), planner.threads()),
                     operands_of(planner, node, order, axes));
  return true;
}

}  // namespace

bool reduce(Planner& planner, const Node& node) {
  using namespace ops;
  return reduce_as<ReduceSum>(planner, node, Fold::sum) || reduce_as<ReduceMean>(planner, node, Fold::sum) ||
         reduce_as<ReduceL1>(planner, node, Fold::sum_of_sizes) ||
         reduce_as<ReduceL2>(planner, node, Fold::sum_of_squares) ||
         reduce_as<ReduceSumSquare>(planner, node, Fold::sum_of_squares) ||
         reduce_as<ReduceProd>(planner, node, Fold::product) || reduce_as<ReduceMax>(planner, node, Fold::maximum) ||
         reduce_as<ReduceMin>(planner, node, Fold::minimum) || rank(planner, node);
}

bool softmax(Planner& planner, const Node& node) {
  const auto* plain = node.op.as<ops::Softmax>();
  const auto* logarithmic = node.op.as<ops::LogSoftmax>();
  if ((plain == nullptr && logarithmic == nullptr) || !has_floats(planner, node.input(0))) return false;
  const std::vector axes{normalize_axis(plain ? plain->axis : logarithmic->axis, node.input(0)->type.rank())};
  const AxisOrder order = order_joining(planner, node.input(0), axes);
  const ops::Lines lines = lines_along(planner.shape(node.input(0)), order, axes);
  planner.add_kernel(
      describe(planner, node, node.op.name(), "softmax"),
      kernels::plan_softmax({lines.planes, lines.length, lines.width, !plain}, active_isa(), planner.threads()),
      operands_of(planner, node, order, axes));
  return true;
}

bool normalize(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Normalize>();
  if (op == nullptr) return false;
  const Value* data = node.input(0);
  const Shape shape = planner.shape(data);
  const int64_t rank = std::ssize(shape);
  const kernels::Norm norm{op->epsilon, op->centers, op->epilogue};
  AxisOrder order = order_joining(planner, data, op->axes, true);
  Planner::KernelOperands operands;
  kernels::Kernel kernel;
  const bool suits_images = op->epilogue.channels() > 0
                                ? op->channel_axis == 1
                                : op->groups > 0 || !planner.lies_in(data, order, Spacing::dense);
  if (op->spans_image(rank) && suits_images) {
    const bool planar = planner.lies_in(data, row_major(rank), Spacing::dense);
    order = planar ? row_major(rank) : channels_last(rank);
    const kernels::GroupedImages images{shape[0], shape[1], element_count(std::span(shape).subspan(2)),
                                        op->groups > 0 ? op->groups : shape[1], !planar};
    operands.scratch = planner.scratch(images.scratch_bytes());
    kernel = kernels::plan_group_norm(norm, images, active_isa(), planner.threads());
  } else {
    const ops::Lines lines = lines_along(shape, order, op->axes);
    kernel = kernels::plan_row_norm(norm, lines.planes, lines.length, active_isa(), planner.threads());
  }
  operands.input = planner.read(data, order, Spacing::dense);
  if (op->epilogue.has_addend()) operands.addend = planner.read(node.input(1), order, Spacing::dense);
  operands.output = planner.write(node.output(), order, Spacing::dense);
  planner.add_kernel(describe(planner, node, "norm", "norm"), std::move(kernel), operands);
  return true;
}

}  // namespace qfuse::lowerings
