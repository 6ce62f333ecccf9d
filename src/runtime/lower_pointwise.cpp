#include "kernels/pointwise.hpp"
#include "ops/fused.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

StepInfo describe(const Planner& planner, const Node& node, const ops::Pointwise& op) {
  const bool reads_float = node.input(0)->type.dtype == DType::f32;
  const bool writes_float = op.epilogue.dtype == DType::f32;
  const std::string conversion = reads_float ? "quantize" : writes_float ? "dequantize" : "requantize";
  StepInfo info =
      planner.describe(node, op.label.empty() ? conversion : op.label, std::format("pointwise:{}", active_isa()));
  info.dtype = reads_float || writes_float ? "f32" : "int8";
  return info;
}

/// Whether this is a photo's few planes on their way to a convolution.
bool interleaves(Planner& planner, const Node& node, const Epilogue& epilogue) {
  if (epilogue.dtype != DType::u8 || !epilogue.scale.empty() || epilogue.has_addend() ||
      !planner.wanted_order(node.output()))
    return false;
  const Layout input = planner.placed(node.input(0)).layout;
  return input.is_dense() && input.shape[1] > 1 && input.shape[1] <= kernels::max_interleaved_planes;
}

}  // namespace

bool pointwise(Planner& planner, const Node& node) {
  const auto* op = node.op.as<ops::Pointwise>();
  if (op == nullptr) return false;
  const Value* input = node.input(0);
  const Shape shape = planner.shape(input);
  const int64_t rank = std::ssize(shape);
  const int64_t size = element_count(shape);
  const kernels::Pointwise pointwise{input->type.dtype, input->type.quantization.value_or(Quantization{}),
                                     op->epilogue};

  if (interleaves(planner, node, op->epilogue)) {
    planner.add_kernel(describe(planner, node, *op),
                       kernels::plan_interleaving_pointwise(pointwise, shape[0], shape[1], size / shape[0] / shape[1],
                                                            active_isa(), planner.threads()),
                       {planner.read(input, row_major(rank), Spacing::dense),
                        planner.write(node.output(), channels_last(rank), Spacing::dense)});
    return true;
  }

  const bool per_channel = !op->epilogue.scale.empty();
  const AxisOrder order = per_channel ? axis_last(rank, op->channel_axis) : planner.placed(input).layout.order();
  Planner::KernelOperands operands{.input = planner.read(input, order, Spacing::rows)};
  if (op->epilogue.has_addend()) operands.addend = planner.read(node.input(1), order, Spacing::rows);
  operands.output = planner.write(node.output(), order, Spacing::rows);

  int64_t width = rank == 0 ? 1 : shape[order.back()];
  const bool dense = operands.input.row_stride == width && operands.output.row_stride == width &&
                     (!operands.addend || operands.addend->row_stride == width);
  if (dense && !per_channel) width = size;
  planner.add_kernel(describe(planner, node, *op),
                     kernels::plan_pointwise(pointwise, size / width, width, active_isa(), planner.threads()),
                     operands);
  return true;
}

}  // namespace qfuse::lowerings
