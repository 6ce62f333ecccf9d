#include "ops/map_elements.hpp"

#include "graph/type.hpp"

namespace qfuse::ops {
namespace {

std::array<Layout, 4> broadcast_layouts(const Shape& output, std::initializer_list<const Tensor*> inputs) {
  std::array<Layout, 4> layouts;
  layouts.fill(Layout::dense(output));
  for (size_t i = 1; const Tensor* input : inputs) layouts.at(i++) = Layout::dense(input->shape()).broadcast_to(output);
  return layouts;
}

}  // namespace

BroadcastRows::BroadcastRows(const Shape& output, std::initializer_list<const Tensor*> inputs)
    : rows_(broadcast_layouts(output, inputs)),
      columns_(rows_.take_innermost()),
      count_(element_count(output) == 0 ? 0 : rows_.size()) {}

BroadcastRows::~BroadcastRows() = default;

BroadcastRows::Offsets BroadcastRows::start(int64_t row) const { return rows_.offsets_at(row); }

Tensor along_axis(const Tensor& list, const Tensor& whole, int64_t axis) {
  if (list.size() == 1) return list.reshaped({});
  Shape shape(whole.rank() - normalize_axis(axis, whole.rank()), 1);
  shape[0] = list.size();
  return list.reshaped(std::move(shape));
}

}  // namespace qfuse::ops
