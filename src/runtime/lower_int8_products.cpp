#include "kernels/int8_product.hpp"
#include "ops/quantized.hpp"
#include "runtime/lowering.hpp"
#include "runtime/matrix_stacks.hpp"
#include "runtime/placed_meaning.hpp"

namespace qfuse::lowerings {
namespace {

/// An operand as a stack of matrices, where it lies if that suits. A vector gains an axis at `new_axis`.
Placed read_matrices(Planner& planner, const Value* value, int64_t new_axis) {
  Shape shape = planner.shape(value);
  if (shape.size() == 1) shape.insert(shape.begin() + new_axis, 1);
  Placed matrices = planner.placed(value);
  if (!kernels::suits_product(matrices.layout.reshaped(shape).value()))
    matrices = planner.read(value, row_major(value->type.rank()), Spacing::dense);
  matrices.layout = matrices.layout.reshaped(shape).value();
  return matrices;
}

}  // namespace

bool int8_product(Planner& planner, const Node& node) {
  const auto* product = node.op.as<ops::Int8Product>();
  if (product == nullptr) return false;
  const Placed a = read_matrices(planner, node.input(0), 0);
  const Placed b = read_matrices(planner, node.input(3), 1);
  const PlacedMeaning a_meaning(planner, node, 1);
  const PlacedMeaning b_meaning(planner, node, 4);
  const Placed output = planner.write(node.output(), row_major(node.output()->type.rank()), Spacing::dense);
  const auto [left, right] = pair_stacks(a.layout, b.layout, kernels::suits_product);

  StepInfo info = planner.describe(node, node.op.name(), formatted("product:{}", active_isa()));
  info.dtype = "int8";
  planner.add_step(
      {std::move(info),
       [=, multiply = kernels::plan_int8_product(left, right, product->epilogue, active_isa(), planner.threads())](
           const Frame& frame) {
         multiply({frame.at<uint8_t>(a), a_meaning.in(frame)}, {frame.at<uint8_t>(b), b_meaning.in(frame)},
                  frame.at(output));
       }},
      std::array{a, a_meaning.scale, a_meaning.zero_point, b, b_meaning.scale, b_meaning.zero_point, output});
  return true;
}

}  // namespace qfuse::lowerings
