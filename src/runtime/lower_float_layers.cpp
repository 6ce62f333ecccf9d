#include "kernels/onednn/float_layer.hpp"
#include "ops/matmul.hpp"
#include "passes/meanings.hpp"
#include "runtime/layer_site.hpp"

namespace qfuse::lowerings {
namespace {

using kernels::is_reference;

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

/// A sum of no products.
kernels::FloatKernel zeros(int64_t bytes) {
  return {"copy", 0, [=](const kernels::Buffers& buffers) { std::fill_n(buffers.output.data, bytes, std::byte{}); }};
}

void add_float_kernel(Planner& planner, const Node& node, kernels::FloatKernel kernel,
                      Planner::KernelOperands operands) {
  if (kernel.scratch_bytes > 0) operands.scratch = planner.scratch(kernel.scratch_bytes);
  StepInfo info = planner.describe(node, ops::main_operator(node.op), kernel.name);
  info.dtype = arithmetic_of(node.input(0)->type.dtype);
  planner.add_kernel(info, std::move(kernel.run), operands);
}

}  // namespace

bool float_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::f32)) return false;
  const LayerSite site(planner, node, Spacing::dense);
  const Epilogue& epilogue = site.layer.epilogue;
  const auto plan_with = [&](int64_t merged) {
    const auto pack = [&] {
      return std::make_unique<kernels::FloatLayer>(
          merge_groups(scale_channels(site.weights(), 0, epilogue.scale), site.groups(), merged),
          Tensor::vector(epilogue.bias), site.groups() / merged, epilogue, node.input(0)->type.dtype);
    };
    return planner.weights().of(node, pack, merged).plan(site.batch, site.axes, planner.threads());
  };
  kernels::FloatKernel kernel = plan_with(1);
  // oneDNN's depthwise kernels refuse some windows, and its reference is far slower than multiplying by a few zeros.
  if (is_reference(kernel.name) && site.groups() > 1) {
    kernels::FloatKernel merged = plan_with(groups_to_merge(site.groups()));
    if (!is_reference(merged.name)) kernel = std::move(merged);
  }
  add_float_kernel(planner, node, std::move(kernel), site.operands);
  return true;
}

bool float_matmul(Planner& planner, const Node& node) {
  const bool is_float = node.op.is<ops::MatMul>() && node.output()->type.dtype == DType::f32;
  if (!is_float && !node.op.is<ops::Bf16Product>()) return false;
  Shape a = planner.shape(node.input(0));
  Shape b = planner.shape(node.input(1));
  const Shape output = planner.shape(node.output());
  if (a.size() < 2 || b.size() < 2) return false;
  const auto dense = [&](const Value* value) {
    return planner.read(value, row_major(value->type.rank()), Spacing::dense);
  };
  Planner::KernelOperands operands{.input = dense(node.input(0)), .addend = dense(node.input(1))};
  operands.output = planner.write(node.output(), row_major(std::ssize(output)), Spacing::dense);
  for (Shape* shape : {&a, &b}) shape->insert(shape->begin(), output.size() - shape->size(), 1);
  const DType result = operands.output.dtype;
  add_float_kernel(planner, node,
                   a.back() == 0
                       ? zeros(element_count(output) * size_of(result))
                       : kernels::plan_float_matmul(a, b, output, planner.threads(), operands.input.dtype, result),
                   operands);
  return true;
}

}  // namespace qfuse::lowerings
