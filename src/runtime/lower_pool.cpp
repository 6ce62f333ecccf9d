#include "kernels/pool.hpp"
#include "ops/fused.hpp"

#include "runtime/lowering.hpp"

namespace qfuse::lowerings {
namespace {

/// All spatial axes as one.
WindowAxis whole_image(const Shape& input) {
  const int64_t pixels = element_count(std::span(input).subspan(2));
  return {.input = pixels, .kernel = pixels};
}

template <class Pool>
std::vector<WindowAxis> axes_of(const Pool& pool, const Shape& input) {
  const auto axes = pool.window.axes(input, pool.window.kernel_shape.value(), pool.ceil_mode != 0);
  const auto is_whole = [](const WindowAxis& axis) {
    return axis == WindowAxis{.input = axis.input, .kernel = axis.input, .stride = axis.stride};
  };
  return std::ranges::all_of(axes, is_whole) ? std::vector{whole_image(input)} : axes;
}

}  // namespace

bool pool(Planner& planner, const Node& node) {
  const auto* maximum = node.op.as<ops::MaxPool>();
  const auto* average = node.op.as<ops::Average>();
  if (!node.op.is<ops::MaxPool, ops::GlobalMaxPool, ops::Average>()) return false;
  const Type& type = node.input(0)->type;
  const bool has_kernel = type.dtype == DType::f32 || type.dtype == DType::bf16 || type.quantization;
  if (!average && !has_kernel) return false;

  const Shape input = planner.shape(node.input(0));
  const std::vector<WindowAxis> axes = maximum                    ? axes_of(*maximum, input)
                                       : average && average->pool ? axes_of(*average->pool, input)
                                                                  : std::vector{whole_image(input)};
  const kernels::Pooling pooling{geometry_of(input[0], axes), input[1], type.dtype};
  const Isa isa = active_isa();
  kernels::Kernel kernel =
      !average ? kernels::plan_max_pool(pooling, isa, planner.threads())
               : kernels::plan_average_pool(pooling, average->pool && average->pool->count_include_pad != 0,
                                            type.quantization.value_or(Quantization{}), average->epilogue, isa,
                                            planner.threads());

  StepInfo info = planner.describe(node, ops::main_operator(node.op), formatted("pool:{}", isa));
  info.dtype = arithmetic_of(type.dtype);
  const AxisOrder order = channels_last(type.rank());
  planner.add_kernel(
      info, std::move(kernel),
      {planner.read(node.input(0), order, Spacing::rows), planner.write(node.output(), order, Spacing::rows)});
  return true;
}

}  // namespace qfuse::lowerings
