#include "kernels/int8_layer.hpp"
#include "kernels/row_layer.hpp"
#include "kernels/winograd.hpp"
#include "runtime/layer_site.hpp"
#include "runtime/placed_meaning.hpp"

namespace qfuse::lowerings {
namespace {

/// For data whose scale and zero point are the node's inputs 2 and 3.
void add_dynamic_step(Planner& planner, const Node& node, StepInfo info, kernels::Kernel kernel,
                      const Planner::KernelOperands& operands) {
  const PlacedMeaning meaning(planner, node, 2);
  std::vector<Placed> touched{operands.input, operands.output, meaning.scale, meaning.zero_point};
  if (operands.addend) touched.push_back(*operands.addend);
  planner.add_step({std::move(info),
                    [=, kernel = std::move(kernel)](const Frame& frame) {
                      const auto& [input, output, addend, scratch] = operands;
                      kernels::Buffers buffers{.input = {frame.at(input), input.row_stride},
                                               .output = {frame.at(output), output.row_stride},
                                               .meaning = meaning.in(frame)};
                      if (addend) buffers.addend = {frame.at(*addend), addend->row_stride};
                      kernel(buffers);
                    }},
                   touched);
}

}  // namespace

bool int8_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::i8)) return false;
  const LayerSite site(planner, node, Spacing::rows);
  const kernels::Geometry geometry = geometry_of(site.batch, site.axes);
  const std::optional<Quantization>& fixed = node.input(0)->type.quantization;
  const Shape& filters = site.stored_shape;
  const bool tries_winograd = planner.allows(fusion::winograd) && site.layer.conv && site.groups() == 1 &&
                              kernels::winograd_pays(geometry, filters[1], filters[0], active_isa(), planner.threads());
  const auto pack = [&] {
    const Tensor values = site.weights();
    const kernels::Int8Weights weights{values.elements<int8_t>(),
                                       values.shape()[0],
                                       values.shape()[1],
                                       geometry.z.kernel * geometry.y.kernel,
                                       geometry.x.kernel,
                                       site.groups(),
                                       geometry.x.dilation == 1,
                                       fixed ? std::optional(fixed->zero_point) : site.layer.row_zero_point,
                                       site.layer.weight_zero_points,
                                       site.layer.byte_map};
    PageHeap& heap = planner.weights().heap;
    if (site.layer.row_zero_point) return kernels::pack_row_layer(weights, site.layer.epilogue, active_isa(), heap);
    auto winograd = tries_winograd ? kernels::pack_winograd(weights, site.layer.epilogue, active_isa(), heap) : nullptr;
    return winograd ? std::move(winograd) : kernels::pack_int8_layer(weights, site.layer.epilogue, active_isa(), heap);
  };
  const kernels::Int8Layer& packed = planner.weights().of(node, pack, tries_winograd);
  site.offer_addend(planner);
  StepInfo info = planner.describe(node, ops::main_operator(node.op), packed.kernel_name());
  info.dtype = "int8";
  kernels::Kernel kernel = packed.plan(geometry, site.operands.input.row_stride, planner.threads());
  if (fixed || site.layer.row_zero_point)
    planner.add_kernel(std::move(info), std::move(kernel), site.operands);
  else
    add_dynamic_step(planner, node, std::move(info), std::move(kernel), site.operands);
  return true;
}

}  // namespace qfuse::lowerings
