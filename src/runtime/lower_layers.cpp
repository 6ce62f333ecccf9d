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
    // A line is an image of one row: oneDNN has only a reference kernel for some convolutions along one axis.
    if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis{});
    batch = layer.conv ? input[0] : element_count(input) / input.back();
    const AxisOrder order = axis_last(std::ssize(input), layer.channel_axis(std::ssize(input)));
    operands.input = planner.read(node.input(0), order, spacing);
    if (layer.epilogue.has_addend()) operands.addend = planner.read(node.input(2), order, spacing);
    operands.output = planner.write(node.output(), order, spacing);
  }

  int64_t groups() const { return layer.conv ? layer.conv->group : 1; }

  /// With the output channels first, and one axis for each of `axes`.
  Tensor weights() const {
    if (layer.output_axis != 0)
      return gather_elements(stored, Layout::dense(stored.shape()).transposed(AxisOrder{1, 0}));
    Shape shape{stored.shape()[0], stored.shape()[1]};
    for (const WindowAxis& axis : axes) shape.push_back(axis.kernel);
    return stored.reshaped(shape);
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

bool is_reference(const kernels::FloatKernel& kernel) { return kernel.name.find("ref") != std::string::npos; }

/// The weights of the same convolution with each `merged` groups as one, with zeros between a group and the others.
Tensor merge_groups(const Tensor& weights, int64_t groups, int64_t merged) {
  if (merged == 1) return weights;
  Shape shape = weights.shape();
  shape[1] *= merged;
  const Tensor wider = Tensor::zeros(DType::f32, shape);
  const int64_t depth = weights.size() / shape[0];
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    const int64_t group = filter / (shape[0] / groups);
    std::ranges::copy(weights.elements<float>().subspan(filter * depth, depth),
                      wider.elements<float>().begin() + (filter * merged + group % merged) * depth);
  }
  return wider;
}

/// The fewest groups that together fill a vector, or all of them.
int64_t groups_to_merge(int64_t groups) {
  int64_t merged = std::min<int64_t>(groups, 8);
  while (groups % merged != 0) ++merged;
  return merged;
}

void add_float_kernel(Planner& planner, const Node& node, kernels::FloatKernel kernel,
                      Planner::KernelOperands operands) {
  if (kernel.scratch_bytes > 0) operands.scratch = planner.scratch(kernel.scratch_bytes);
  planner.add_kernel(planner.describe(node, ops::main_operator(node.op), kernel.name), std::move(kernel.run), operands);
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
  StepInfo info = planner.describe(node, ops::main_operator(node.op), packed->kernel_name());
  info.dtype = "int8";
  planner.add_kernel(info, packed->plan(geometry, site.operands.input.row_stride, planner.threads()), site.operands);
  return true;
}

bool float_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::f32)) return false;
  const LayerSite site(planner, node, Spacing::dense);
  const Epilogue& epilogue = site.layer.epilogue;
  const auto plan_with = [&](int64_t merged) {
    std::unique_ptr<kernels::FloatLayer>& packed = planner.weights().floats[{&node, merged}];
    if (!packed)
      packed = std::make_unique<kernels::FloatLayer>(
          merge_groups(scale_channels(site.weights(), 0, epilogue.scale), site.groups(), merged),
          Tensor::vector(epilogue.bias), site.groups() / merged, epilogue.stages);
    return packed->plan(site.batch, site.axes, planner.threads());
  };
  kernels::FloatKernel kernel = plan_with(1);
  // oneDNN's depthwise kernels refuse some windows, and its reference is far slower than multiplying by a few zeros.
  if (is_reference(kernel) && site.groups() > 1) {
    kernels::FloatKernel merged = plan_with(groups_to_merge(site.groups()));
    if (!is_reference(merged)) kernel = std::move(merged);
  }
  add_float_kernel(planner, node, std::move(kernel), site.operands);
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
  add_float_kernel(planner, node, kernels::plan_float_matmul(a, b, output, planner.threads()), operands);
  return true;
}

}  // namespace qfuse::lowerings
