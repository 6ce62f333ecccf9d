#include "ops/slices.hpp"

#include "base/matrix_copy.hpp"
#include "base/strided.hpp"
#include "base/thread_budget.hpp"
#include "graph/type.hpp"

namespace qfuse::ops {

Lines::Lines(const Shape& shape, int64_t axis) {
  axis = normalize_axis(axis, std::ssize(shape));
  planes = element_count(std::span(shape).first(axis));
  length = shape[axis];
  width = element_count(std::span(shape).subspan(axis + 1));
}

void gather_slices(const Tensor& data, int64_t planes, int64_t width, std::span<const int64_t> picks,
                   const Tensor& output) {
  if (output.size() == 0) return;
  const int64_t bytes = width * size_of(data.dtype());
  share_out(planes * std::ssize(picks), width, [&](Range some) {
    pick_slices(data.data(), data.size() / planes / width, bytes, picks, output.data(), some);
  });
}

void copy_dense(const Tensor& from, const Tensor& to) {
  const Layout flat = Layout::dense({to.size()});
  copy_elements(from, flat, to, flat);
}

void fill(const Tensor& tensor, const Tensor& element) {
  copy_elements(element, Layout::dense({}).broadcast_to({tensor.size()}), tensor, Layout::dense({tensor.size()}));
}

}  // namespace qfuse::ops
