#include "kernels/int8_layer.hpp"
#include "runtime/layer_site.hpp"

namespace qfuse::lowerings {
namespace {

/// Each result is stored after its own addend was read, so the two can share a buffer that holds nothing else.
bool can_overwrite_addend(Planner& planner, const Planner::KernelOperands& operands) {
  const auto& [input, output, addend, scratch] = operands;
  const auto fills_buffer = [&](const Operand& value) {
    return planner.buffer(value).bytes == value.layout.size() * size_of(value.dtype);
  };
  return addend && addend->buffer != input.buffer && addend->dtype == output.dtype && fills_buffer(*addend) &&
         fills_buffer(output);
}

}  // namespace

bool int8_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::i8)) return false;
  const LayerSite site(planner, node, Spacing::rows);
  const kernels::Geometry geometry = geometry_of(site.batch, site.axes);
  const kernels::Int8Layer& packed = planner.weights().of(node, [&] {
    const Tensor weights = site.weights();
    return kernels::pack_int8_layer(
        {weights.elements<int8_t>(), weights.shape()[0], weights.shape()[1], geometry.y.kernel, geometry.x.kernel,
         site.groups(), geometry.x.dilation == 1, node.input(0)->type.quantization.value().zero_point},
        site.layer.epilogue, active_isa(), planner.weights().heap);
  });
  if (planner.allows(fusion::add_in_place) && can_overwrite_addend(planner, site.operands))
    planner.buffer(site.operands.output).may_overwrite = site.operands.addend->buffer;
  StepInfo info = planner.describe(node, ops::main_operator(node.op), packed.kernel_name());
  info.dtype = "int8";
  planner.add_kernel(info, packed.plan(geometry, site.operands.input.row_stride, planner.threads()), site.operands);
  return true;
}

}  // namespace qfuse::lowerings
