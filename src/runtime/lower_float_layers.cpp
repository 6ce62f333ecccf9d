#include <limits>

#include "base/float16.hpp"
#include "kernels/float_layer.hpp"
#include "kernels/float_product.hpp"
#include "kernels/onednn/bf16_layer.hpp"
#include "ops/matmul.hpp"
#include "passes/meanings.hpp"
#include "passes/target.hpp"
#include "runtime/layer_site.hpp"
#include "runtime/matrix_stacks.hpp"

namespace qfuse::lowerings {
namespace {

using kernels::FloatForm;
using kernels::FloatKernel;

void add_float_kernel(Planner& planner, const Node& node, FloatKernel kernel, Planner::KernelOperands operands) {
  if (kernel.scratch_bytes > 0) operands.scratch = planner.scratch(kernel.scratch_bytes);
  StepInfo info = planner.describe(node, ops::main_operator(node.op), kernel.name);
  info.dtype = arithmetic_of(node.input(0)->type.dtype);
  planner.add_kernel(std::move(info), std::move(kernel.run), operands);
}

/// Where oneDNN has no bf16 kernel. Products of bf16 numbers are exact in float.
FloatKernel reading_bf16(FloatKernel kernel, const Operand& input, int threads) {
  kernel.name += " (bf16 as f32)";
  return widening(std::move(kernel), &kernels::Buffers::input, input.layout.size(), threads);
}

struct FloatSite : LayerSite {
  kernels::Geometry geometry = geometry_of(batch, axes);
  kernels::FilterShape shape{stored_shape[layer.output_axis], stored_shape[1 - layer.output_axis], groups(), geometry};

  using LayerSite::LayerSite;

  /// `values()` gives the weights, if they have to be packed.
  FloatKernel plan(Planner& planner, const Node& node, FloatForm form, const auto& values, const Epilogue& epilogue,
                   int64_t input_stride) const {
    const auto pack = [&] {
      const Tensor given = values();
      return pack_float_layer({shape, given.elements<float>(), epilogue}, form, active_isa(), planner.weights().heap);
    };
    const kernels::FloatLayer& packed = planner.weights().of(node, pack, static_cast<int64_t>(form));
    return {packed.kernel_name(), 0, packed.plan(geometry, input_stride, planner.threads())};
  }
};

FloatKernel plan_f32(Planner& planner, const Node& node, FloatSite& site) {
  const FloatForm form = choose_float_form(site.shape, site.geometry, active_isa(), planner.allows(fusion::winograd));
  const Value* input = node.input(0);
  const int64_t rank = input->type.rank();
  const bool planar = site.layer.conv && reads_planes(site.shape, site.geometry, form) &&
                      !planner.lies_in(input, channels_last(rank), Spacing::rows) &&
                      planner.lies_in(input, row_major(rank), Spacing::dense);
  site.place(planner, node, Spacing::rows, planar);
  site.offer_addend(planner);
  return site.plan(
      planner, node, form, [&] { return site.weights(); }, site.layer.epilogue,
      planar ? kernels::FloatLayer::planes : site.operands.input.row_stride);
}

FloatKernel plan_bf16(Planner& planner, const Node& node, FloatSite& site) {
  site.place(planner, node, Spacing::dense);
  Epilogue epilogue = site.layer.epilogue;
  kernels::Bf16Layer& rounded = planner.weights().of(node, [&] {
    return std::make_unique<kernels::Bf16Layer>(
        widened(narrowed(scale_channels(site.weights(), 0, epilogue.scale), DType::bf16)), site.groups(), epilogue);
  });
  if (std::optional<FloatKernel> kernel = rounded.plan(site.batch, site.axes, planner.threads())) return *kernel;
  epilogue.scale = {};
  const FloatForm form = choose_float_form(site.shape, site.geometry, active_isa(), false);
  return reading_bf16(site.plan(
                          planner, node, form, [&] { return rounded.weights(); }, epilogue, site.shape.inputs()),
                      site.operands.input, planner.threads());
}

/// Gives two stacks the same leading axes. A vector counts as a matrix.
std::pair<Layout, Layout> paired(Layout a, Layout b) {
  if (a.rank() == 1) a = a.reshaped({1, a.shape[0]}).value();
  if (b.rank() == 1) b = b.reshaped({b.shape[0], 1}).value();
  return pair_stacks(a, b, [](const Layout&) { return true; });
}

FloatKernel plan_product(const Planner& planner, const Planner::KernelOperands& operands, const Layout& b) {
  const auto [left, right] = paired(operands.input.layout, b);
  return {formatted("product:{}", active_isa()), 0,
          kernels::plan_float_product(left, right, active_isa(), planner.threads())};
}

FloatKernel plan_bf16_product(const Planner& planner, const Planner::KernelOperands& operands, const Layout& b) {
  const Shape& output = operands.output.layout.shape;
  const auto ranked = [&](Shape shape) {
    shape.insert(shape.begin(), output.size() - shape.size(), 1);
    return shape;
  };
  const DType result = operands.output.dtype;
  const int threads = planner.threads();
  if (auto kernel =
          kernels::plan_bf16_product(ranked(operands.input.layout.shape), ranked(b.shape), output, result, threads))
    return *kernel;
  FloatKernel kernel = reading_bf16(plan_product(planner, operands, b), operands.input, threads);
  kernel = widening(std::move(kernel), &kernels::Buffers::addend, b.size(), threads);
  return followed_by(std::move(kernel), {.dtype = result}, 1, element_count(output), threads);
}

}  // namespace

bool float_layer(Planner& planner, const Node& node) {
  if (!is_layer_of(node, DType::f32)) return false;
  FloatSite site(planner, node);
  FloatKernel kernel = (node.input(0)->type.dtype == DType::bf16 ? plan_bf16 : plan_f32)(planner, node, site);
  add_float_kernel(planner, node, std::move(kernel), site.operands);
  return true;
}

/// Weights that are no constants are packed in each run.
bool float_conv(Planner& planner, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || node.output()->type.dtype != DType::f32) return false;
  const Shape image = planner.shape(node.input(0));
  const Shape filters = planner.shape(node.input(1));
  const int64_t rank = std::ssize(image);
  if (rank > Target::max_image_rank || element_count(filters) == 0) return false;
  const kernels::Geometry geometry =
      geometry_of(image[0], conv->window.axes(image, {filters.begin() + 2, filters.end()}));
  const kernels::FilterShape shape(filters[0], filters[1], conv->group, geometry);
  const FloatForm form = choose_float_form(shape, geometry, active_isa(), false);

  const Operand input = planner.read(node.input(0), channels_last(rank), Spacing::rows);
  const Placed weights = planner.read(node.input(1), row_major(rank), Spacing::dense);
  std::optional<Placed> bias;
  if (node.input(2)) bias = planner.read(node.input(2), row_major(1), Spacing::dense);
  const Operand output = planner.write(node.output(), channels_last(rank), Spacing::rows);
  planner.add_step(
      {planner.describe(node, node.op.name(), formatted("packing:{}", active_isa())),
       [=, threads = planner.threads()](const Frame& frame) {
         const Epilogue epilogue{.bias = bias ? frame.tensor(*bias).to_vector<float>() : std::vector<float>()};
         const Tensor values = frame.tensor(weights);
         PageHeap heap;
         pack_float_layer({shape, values.elements<float>(), epilogue}, form, active_isa(), heap)
             ->plan(geometry, input.row_stride,
                    threads)({{frame.at(input), input.row_stride}, {frame.at(output), output.row_stride}});
       }},
      std::array<Placed, 4>{input, weights, bias.value_or(weights), output});
  return true;
}

bool float_matmul(Planner& planner, const Node& node) {
  const bool is_float = node.op.is<ops::MatMul>() && node.output()->type.dtype == DType::f32;
  if (!is_float && !node.op.is<ops::Bf16Product>()) return false;
  const auto read = [&](const Value* value) {
    // Our kernel takes any strides, as long as the offsets along a row fit in 32 bits.
    const Placed placed = planner.placed(value);
    if (is_float && planner.buffer(placed).bytes < std::numeric_limits<int32_t>::max()) return Operand{placed};
    return planner.read(value, row_major(value->type.rank()), Spacing::dense);
  };
  const Operand a = read(node.input(0));
  const Operand b = read(node.input(1));
  const Planner::KernelOperands operands{
      a, planner.write(node.output(), row_major(node.output()->type.rank()), Spacing::dense), b};
  add_float_kernel(planner, node, (is_float ? plan_product : plan_bf16_product)(planner, operands, b.layout), operands);
  return true;
}

}  // namespace qfuse::lowerings
