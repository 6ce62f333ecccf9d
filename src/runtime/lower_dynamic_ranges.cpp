#include "kernels/find_range.hpp"
#include "kernels/pointwise.hpp"
#include "ops/quantization.hpp"
#include "ops/quantized.hpp"
#include "runtime/lowering.hpp"
#include "runtime/placed_meaning.hpp"

// A pointwise kernel costs next to nothing to plan, so each run plans its own, for its own scale.
namespace qfuse::lowerings {
namespace {

/// The order that the value lies in, unless its bytes must move anyway.
AxisOrder dense_order(Planner& planner, const Node& node) {
  const AxisOrder own = planner.placed(node.input(0)).layout.order();
  return planner.lies_in(node.input(0), own, Spacing::dense) ? own : planner.wanted_order(node.output()).value_or(own);
}

StepInfo describe(const Planner& planner, const Node& node, std::string_view op) {
  StepInfo info = planner.describe(node, op, formatted("pointwise:{}", active_isa()));
  info.dtype = "f32";
  return info;
}

}  // namespace

bool dynamic_quantize(Planner& planner, const Node& node) {
  if (!node.op.is<ops::DynamicQuantizeLinear>()) return false;
  const Shape shape = planner.shape(node.input(0));
  const int64_t size = element_count(shape);
  if (size == 0) return false;
  const AxisOrder order = dense_order(planner, node);
  const Placed input = planner.read(node.input(0), order, Spacing::dense);
  const bool interleaves = planner.wanted_order(node.output()).has_value() && input.layout.is_dense() && shape[1] > 1 &&
                           shape[1] <= kernels::max_interleaved_planes;
  const Placed output =
      planner.write(node.output(), interleaves ? channels_last(std::ssize(shape)) : order, Spacing::dense);
  const Placed scale = planner.write(node.outputs[1], {}, Spacing::dense);
  const Placed zero_point = planner.write(node.outputs[2], {}, Spacing::dense);

  const auto run = [=, isa = active_isa(), threads = planner.threads()](const Frame& frame) {
    const auto [low, high] = kernels::find_range({frame.at<float>(input), static_cast<size_t>(size)}, isa, threads);
    const Quantization meaning = ops::DynamicQuantizeLinear::covering(low, high);
    *frame.at<float>(scale) = meaning.scale;
    *frame.at<uint8_t>(zero_point) = static_cast<uint8_t>(meaning.zero_point);
    const kernels::Pointwise quantize{.epilogue = {.dtype = DType::u8, .output = meaning}};
    const kernels::Kernel kernel = interleaves
                                       ? kernels::plan_interleaving_pointwise(quantize, shape[0], shape[1],
                                                                              size / shape[0] / shape[1], isa, threads)
                                       : kernels::plan_pointwise(quantize, 1, size, isa, threads);
    kernel({{frame.at(input), size}, {frame.at(output), size}});
  };
  planner.add_step({describe(planner, node, "quantize"), run}, std::array{input, output, scale, zero_point});
  return true;
}

bool dynamic_dequantize(Planner& planner, const Node& node) {
  if (!node.op.is<ops::DynamicDequantize>()) return false;
  const AxisOrder order = dense_order(planner, node);
  const Placed input = planner.read(node.input(0), order, Spacing::dense);
  const Placed output = planner.write(node.output(), order, Spacing::dense);
  const PlacedMeaning meaning(planner, node, 1);

  const auto run = [=, size = input.layout.size(), isa = active_isa(),
                    threads = planner.threads()](const Frame& frame) {
    kernels::plan_pointwise({DType::u8, meaning.in(frame)}, 1, size, isa,
                            threads)({{frame.at(input), size}, {frame.at(output), size}});
  };
  planner.add_step({describe(planner, node, "dequantize"), run},
                   std::array{input, output, meaning.scale, meaning.zero_point});
  return true;
}

}  // namespace qfuse::lowerings
