#include "base/strided.hpp"
#include "ops/fused.hpp"
#include "ops/matmul.hpp"
#include "passes/meanings.hpp"
#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

/// A Layer node on the real shapes, with channels innermost on both sides.
struct LayerSite {
  const ops::Layer& layer;
  const Tensor& stored;
  int64_t batch = 0;
  std::vector<WindowAxis> axes;
  Planner::KernelOperands operands;

  LayerSite(Planner& planner, const Node& node, Spacing spacing)
      : layer(*node.op.as<ops::Layer>()), stored(node.input(1)->constant) {
    const Shape input = planner.shape(node.input(0));

    if (layer.conv) axes = layer.conv->window.axes(input, {stored.shape().begin() + 2, stored.shape().end()});
    batch = layer.conv ? input[0] : element_count(input) / input.back();
    const AxisOrder order = axis_last(std::ssize(input), layer.channel_axis(std::ssize(input)));
    operands.input = planner.read(node.input(0), order, spacing);
    if (layer.epilogue.has_addend()) operands.addend = planner.read(node.input(2), order, spacing);
    operands.output = planner.write(node.output(), order, spacing);
  }

  std::string_view name() const { return layer.conv ? "conv" : "matmul"; }
  int64_t groups() const { return layer.conv ? layer.conv->group : 1; }

  /// With the output channels first.
  Tensor weights() const {
    return layer.output_axis == 0 ? stored
                                  : gather_elements(stored, Layout::dense(stored.shape()).transposed(AxisOrder{1, 0}));
  }
};

bool is_layer_of(const Node& node, DType weights) {
  return node.op.is<ops::Layer>() && node.input(1)->type.dtype == weights;
}

/// Each result is stored after its own addend was read, so the two can share a buffer that holds nothing else.
bool can_overwrite_addend(Planner& planner, const Planner::KernelOperands& operands) {
  const auto& [input, output, addend, scratch] = operands;
  const auto fills_buffer = [&](const Operand& value) {
    return planner.buffer(value).bytes == value.layout.size() * size_of(value.dtype);
  };
  return addend && addend->buffer != input.buffer && addend->dtype == output.dtype && fills_buffer(*addend) &&
         fills_buffer(output);
}

void add_float_kernel(Planner& planner, const Node& node, std::string_view op, kernels::FloatKernel kernel,
                      Planner::KernelOperands operands) {
  if (kernel.scratch_bytes > 0) operands.scratch = planner.scratch(kernel.scratch_bytes);
  planner.add_kernel(planner.describe(node, op, kernel.name), std::move(kernel.run), operands);
}

}  // namespace

bool int8_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::i8)) return false;
  const LayerSite site(planner, node, Spacing::rows);
  const kernels::Geometry geometry = geometry_of(site.batch, site.axes);
  std::unique_ptr<kernels::Int8Layer>& packed = planner.weights().int8[&node];
  if (!packed) {
    const Tensor weights = site.weights();
    packed = kernels::pack_int8_layer(
        {weights.elements<int8_t>(), weights.shape()[0], weights.shape()[1], geometry.y.kernel, geometry.x.kernel,
         site.groups(), geometry.x.dilation == 1, node.input(0)->type.quantization.value().zero_point},
        site.layer.epilogue, active_isa(), planner.weights().heap);
  }
  if (planner.allows(fusion::add_in_place) && can_overwrite_addend(planner, site.operands))
    planner.buffer(site.operands.output).may_overwrite = site.operands.addend->buffer;
  StepInfo info = planner.describe(node, site.name(), packed->kernel_name());
  info.dtype = "int8";
  planner.add_kernel(info, packed->plan(geometry, site.operands.input.row_stride, planner.threads()), site.operands);
  return true;
}

bool float_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::f32)) return false;
  const LayerSite site(planner, node, Spacing::dense);
  const Epilogue& epilogue = site.layer.epilogue;
  std::unique_ptr<kernels::FloatLayer>& packed = planner.weights().floats[&node];
  if (!packed)
    packed = std::make_unique<kernels::FloatLayer>(scale_channels(site.weights(), 0, epilogue.scale),
                                                   Tensor::vector(epilogue.bias), site.groups(), epilogue.stages);
  add_float_kernel(planner, node, site.name(), packed->plan(site.batch, site.axes, planner.threads()), site.operands);
  return true;
}

bool float_matmul(Planner& planner, const Node& node) {
  if (!node.op.is<ops::MatMul>() || node.output()->type.dtype != DType::f32) return false;
  Shape a = planner.shape(node.input(0));
  Shape b = planner.shape(node.input(1));
  const Shape output = planner.shape(node.output());
  if (a.size() < 2 || b.size() < 2 || a.back() == 0) return false;
  const auto dense = [&](const Value* value) {
    return planner.read(value, row_major(value->type.rank()), Spacing::dense);
  };
  Planner::KernelOperands operands{.input = dense(node.input(0)), .addend = dense(node.input(1))};
  operands.output = planner.write(node.output(), row_major(std::ssize(output)), Spacing::dense);
  for (Shape* shape : {&a, &b}) shape->insert(shape->begin(), output.size() - shape->size(), 1);
  add_float_kernel(planner, node, "matmul", kernels::plan_float_matmul(a, b, output, planner.threads()), operands);
  return true;
}

}  // namespace qfuse::lowerings
