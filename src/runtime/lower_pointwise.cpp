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

/// The input's own order, unless some bytes must move anyway: those go to where the next reader wants them.
AxisOrder cheapest_order(Planner& planner, const Node& node) {
  const AxisOrder own = planner.placed(node.input(0)).layout.order();
  const bool moves_nothing =
      std::ranges::all_of(node.inputs, [&](const Value* input) { return planner.lies_in(input, own, Spacing::rows); });
  return moves_nothing ? own : planner.wanted_order(node.output()).value_or(own);
}

/// The matrix that the kernel walks over.
struct Site {
  Planner::KernelOperands operands;
  int64_t width = 1;
};

/// For an input of dense blocks of several rows with gaps between them, such as one plane of each image.
std::optional<Site> site_of_blocks(Planner& planner, const Node& node) {
  const Placed input = planner.placed(node.input(0));
  const AxisOrder order = input.layout.order();
  if (planner.lies_in(node.input(0), order, Spacing::rows)) return std::nullopt;
  const Layout ordered = input.layout.transposed(order);
  for (int64_t width = ordered.size(); const int64_t size : ordered.shape) {
    width /= size;
    const std::optional<Layout> blocks = ordered.reshaped({ordered.size() / width, width});
    if (width > 1 && blocks && blocks->strides[1] == 1 && blocks->strides[0] >= width)
      return Site{{{input, blocks->strides[0]}, {planner.write(node.output(), order, Spacing::dense), width}}, width};
  }
  return std::nullopt;
}

Site site_of(Planner& planner, const Node& node, const ops::Pointwise& op) {
  const bool per_channel = !op.epilogue.scale.empty();
  if (!per_channel && !op.epilogue.has_addend())
    if (const std::optional<Site> site = site_of_blocks(planner, node)) return *site;

  const Shape shape = planner.shape(node.input(0));
  const AxisOrder order = per_channel ? axis_last(std::ssize(shape), op.channel_axis) : cheapest_order(planner, node);
  Planner::KernelOperands operands{.input = planner.read(node.input(0), order, Spacing::rows)};
  if (op.epilogue.has_addend()) operands.addend = planner.read(node.input(1), order, Spacing::rows);
  operands.output = planner.write(node.output(), order, Spacing::rows);
  const int64_t width = shape.empty() ? 1 : shape[order.back()];
  const bool dense = operands.input.row_stride == width && operands.output.row_stride == width &&
                     (!operands.addend || operands.addend->row_stride == width);
  return {operands, dense && !per_channel ? element_count(shape) : width};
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

  const auto [operands, width] = site_of(planner, node, *op);
  planner.add_kernel(describe(planner, node, *op),
                     kernels::plan_pointwise(pointwise, size / width, width, active_isa(), planner.threads()),
                     operands);
  return true;
}

}  // namespace qfuse::lowerings
