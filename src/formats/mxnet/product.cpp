#include "formats/mxnet/idioms.hpp"
#include "ops/checks.hpp"

namespace qfuse::mxnet {
namespace {

/// The axes that are not in `summed`, and their sizes.
std::pair<Shape, Dims> free_axes(const Value* x, const Shape& summed) {
  std::pair<Shape, Dims> free;
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    if (std::ranges::count(summed, axis) > 0) continue;
    free.first.push_back(axis);
    free.second.push_back(x->type.shape[axis]);
  }
  return free;
}

/// Sums the products of the two inputs over pairs of axes. The first input's other axes come first in the result.
Value* contract(Builder& b, Shape x_summed, Shape y_summed) {
  Value* x = b.input(0);
  Value* y = b.input(1);
  x_summed = ops::normalize_axes(x_summed, x->type.rank());
  y_summed = ops::normalize_axes(y_summed, y->type.rank());
  require(x_summed.size() == y_summed.size(), "both inputs must sum over as many axes");
  Dim depth = 1;
  for (size_t i = 0; i < x_summed.size(); ++i) {
    b.expect(x->type.shape[x_summed[i]], y->type.shape[y_summed[i]], "the size of a summed axis");
    depth = depth * y->type.shape[y_summed[i]];
  }
  const auto [x_free, rows] = free_axes(x, x_summed);
  const auto [y_free, columns] = free_axes(y, y_summed);
  x = b.reshape(b.transpose(x, followed_by(x_free, x_summed)), followed_by(rows, {depth}));
  y = b.reshape(b.transpose(y, followed_by(y_summed, y_free)), {depth, product(columns)});
  return b.reshape(b.emit("MatMul", {x, y}), followed_by(rows, columns));
}

Value* dot(Builder& b) {
  b.ignore({"forward_stype"});
  return unless_scalar(b, contract(b, {b.flag("transpose_a") ? 0 : -1}, {b.flag("transpose_b") ? -1 : 0}));
}

Value* numpy_dot(Builder& b) {
  const int64_t rank = b.input(1)->type.rank();
  if (rank == 0 || b.input(0)->type.rank() == 0) return b.emit("Mul", {b.input(0), b.input(1)});
  return contract(b, {-1}, {std::max<int64_t>(rank - 2, 0)});
}

Value* contract_ends(Builder& b) {
  const auto count = b.get<int64_t>("axes");
  require(count >= 0 && count <= b.input()->type.rank(), "axes cannot be {} for {}", count, b.input()->type);
  Shape last = row_major(count);
  for (int64_t& axis : last) axis -= count;
  return contract(b, last, row_major(count));
}

Value* multiply_matrices(Builder& b, int64_t least_rank) {
  const int64_t rank = b.input()->type.rank();
  require(rank >= least_rank, "the inputs need {} axes or more, but one is {}", least_rank, b.input()->type);
  Value* x = b.flag("transpose_a") ? moved_axis(b, b.input(0), -1, -2) : b.input(0);
  Value* y = b.flag("transpose_b") ? moved_axis(b, b.input(1), -1, -2) : b.input(1);
  b.expect_rank(y, rank);
  for (int64_t axis = 0; axis < rank - 2; ++axis) b.expect(y->type.shape[axis], x->type.shape[axis], "the batch size");
  b.expect(x->type.shape[rank - 1], y->type.shape[rank - 2], "the size of the summed axis");
  return b.emit("MatMul", {x, y});
}

Value* batch_dot(Builder& b) {
  b.ignore({"forward_stype"});
  return multiply_matrices(b, 3);
}

Value* scaled_product(Builder& b) {
  require(axis_of(b, b.input(), "axis", -2) == b.input()->type.rank() - 2, "the attribute axis must be -2");
  Value* y = multiply_matrices(b, 2);
  const auto alpha = b.get<double>("alpha", 1);
  return alpha == 1 ? y : with_number(b, "Mul", y, alpha);
}

}  // namespace

Translations product_translations() {
  return {
      {"dot", single(dot)},
      {"_np_dot _npi_dot", single(numpy_dot)},
      {"batch_dot _npx_batch_dot", single(batch_dot)},
      {"_linalg_gemm2 linalg_gemm2", single(scaled_product)},
      {"_npi_matmul", single([](Builder& b) { return b.emit("MatMul", {b.input(0), b.input(1)}); })},
      {"_npi_tensordot", single([](Builder& b) {
         return contract(b, b.get<Shape>("a_axes_summed", {}), b.get<Shape>("b_axes_summed", {}));
       })},
      {"_npi_tensordot_int_axes", single(contract_ends)},
  };
}

}  // namespace qfuse::mxnet
