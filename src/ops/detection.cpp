#include "ops/detection.hpp"

#include <cmath>

#include "base/thread_budget.hpp"
#include "ops/checks.hpp"
#include "ops/element_type.hpp"
#include "ops/elementwise.hpp"

namespace qfuse::ops {
namespace {

struct Box {
  float top, left, bottom, right;

  static Box of(const float* x, bool by_centre) {
    if (by_centre) return {x[0] - x[2] / 2, x[1] - x[3] / 2, x[0] + x[2] / 2, x[1] + x[3] / 2};
    return {std::min(x[0], x[2]), std::min(x[1], x[3]), std::max(x[0], x[2]), std::max(x[1], x[3])};
  }
  float area() const { return (bottom - top) * (right - left); }
};

/// Boxes in groups whose coordinates lie apart, so that a group is tested in vectors.
class KeptBoxes {
 public:
  void add(const Box& box) {
    if (count_ % group_size == 0) groups_.emplace_back();
    Group& group = groups_.back();
    const size_t i = count_++ % group_size;
    group.top[i] = box.top;
    group.left[i] = box.left;
    group.bottom[i] = box.bottom;
    group.right[i] = box.right;
  }

  /// Whether the intersection with one of them is more than `limit` of the union.
  bool overlap(Box box, float limit) const {
    return std::ranges::any_of(groups_, [=](const Group& group) {
      int32_t overlaps = 0;
#pragma clang loop unroll(disable)
      for (size_t i = 0; i < group_size; ++i) {
        const Box kept{group.top[i], group.left[i], group.bottom[i], group.right[i]};
        const float shared = std::max(std::min(box.bottom, kept.bottom) - std::max(box.top, kept.top), 0.0F) *
                             std::max(std::min(box.right, kept.right) - std::max(box.left, kept.left), 0.0F);
        overlaps += shared / (box.area() + kept.area() - shared) > limit ? 1 : 0;
      }
      return overlaps > 0;
    });
  }

 private:
  static constexpr size_t group_size = 32;
  /// Its spare boxes are empty, and overlap nothing.
  struct Group {
    std::array<float, group_size> top{}, left{}, bottom{}, right{};
  };

  std::vector<Group> groups_;
  size_t count_ = 0;
};

struct Limits {
  int64_t boxes = 0;
  float overlap = 0;
  std::optional<float> score{};
};

std::vector<int64_t> select_boxes(const float* boxes, std::span<const float> scores, bool by_centre,
                                  const Limits& limits) {
  // A heap, because the limit is often reached long before all are in order. NaN has no place in an order.
  std::vector<std::pair<float, int64_t>> candidates;
  for (int64_t i = 0; i < std::ssize(scores); ++i)
    if (limits.score ? scores[i] > *limits.score : !std::isnan(scores[i])) candidates.emplace_back(scores[i], -i);
  std::ranges::make_heap(candidates);
  std::vector<int64_t> selected;
  KeptBoxes kept;
  for (; !candidates.empty() && std::ssize(selected) < limits.boxes; candidates.pop_back()) {
    std::ranges::pop_heap(candidates);
    const int64_t index = -candidates.back().second;
    const Box box = Box::of(boxes + 4 * index, by_centre);
    if (kept.overlap(box, limits.overlap)) continue;
    kept.add(box);
    selected.push_back(index);
  }
  return selected;
}

}  // namespace

Type NonMaxSuppression::infer(const Operands& in) const {
  require(center_point_box == 0 || center_point_box == 1, "center_point_box cannot be {}", center_point_box);
  const Type& scores = of_dtype(in, 1, DType::f32);
  require(scores.rank() == 3, "the scores must have batch, classes and boxes, but are {}", scores);
  require_shape(of_dtype(in, 0, DType::f32), {scores.shape[0], scores.shape[2], 4}, "the list of boxes");
  if (in.has(2)) require_one_element(of_dtype(in, 2, DType::i64), "the number of boxes");
  for (const int64_t index : {3, 4})
    if (in.has(index)) require_one_element(of_dtype(in, index, DType::f32), "a threshold");
  return {DType::i64, {Dim::unknown(), 3}};
}

std::vector<Tensor> NonMaxSuppression::produce(Tensors in) const {
  Limits limits;
  if (is_given(in, 2)) limits.boxes = in[2].elements<int64_t>()[0];
  if (is_given(in, 3)) limits.overlap = in[3].elements<float>()[0];
  if (is_given(in, 4)) limits.score = in[4].elements<float>()[0];
  require(limits.overlap >= 0 && limits.overlap <= 1, "the overlap threshold cannot be {}", limits.overlap);
  const int64_t classes = in[1].shape()[1];
  const int64_t count = in[1].shape()[2];
  std::vector<std::vector<int64_t>> selected(count == 0 ? 0 : in[1].size() / count);
  share_out(std::ssize(selected), count, [&](Range lists) {
    for (int64_t list = lists.begin; list < lists.end; ++list)
      selected[list] =
          select_boxes(&in[0].elements<float>()[list / classes * count * 4],
                       in[1].elements<float>().subspan(list * count, count), center_point_box != 0, limits);
  });
  std::vector<int64_t> rows;
  for (int64_t list = 0; list < std::ssize(selected); ++list)
    for (const int64_t box : selected[list]) rows.insert(rows.end(), {list / classes, list % classes, box});
  return {Tensor::of({std::ssize(rows) / 3, 3}, rows)};
}

Type NonZero::infer(const Operands& in) const { return {DType::i64, {computable(in, 0).rank(), Dim::unknown()}}; }

std::vector<Tensor> NonZero::produce(Tensors in) const {
  const Tensor mask = Op(Cast{onnx_code(DType::boolean)}).evaluate(in.first(1))[0];
  const std::span<const bool> is_set = mask.elements<bool>();
  const int64_t count = std::ranges::count(is_set, true);
  const Tensor output(DType::i64, {mask.rank(), count});
  const std::span<int64_t> indices = output.elements<int64_t>();
  for (int64_t position = 0, column = 0; column < count; ++position) {
    if (!is_set[position]) continue;
    for (int64_t axis = mask.rank() - 1, rest = position; axis >= 0; rest /= mask.shape()[axis--])
      indices[axis * count + column] = rest % mask.shape()[axis];
    ++column;
  }
  return {output};
}

}  // namespace qfuse::ops
