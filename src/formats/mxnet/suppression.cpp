#include "formats/mxnet/suppression.hpp"

#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

/// The number of rows, as a scalar. It may have no formula, being the smaller of two sizes.
Value* row_count(Builder& b, Value* rows) { return b.emit("Gather", {b.emit("Shape", {rows}), b.size(1)}); }

/// (1, count): each number once. The data decides the count.
Value* distinct(Builder& b, Value* numbers) {
  constexpr int64_t highest = std::numeric_limits<int64_t>::max();
  Value* list = joined(b, {b.integers({highest}), b.emit("Reshape", {numbers, b.integers({-1})})}, 0);
  Value* falling = b.emit("TopK", {list, b.emit("Shape", {list})});
  const auto part = [&](int64_t begin, int64_t end) {
    return b.emit("Slice", {falling, b.integers({begin}), b.integers({end})});
  };
  Value* later = part(1, highest);
  return b.emit("Gather", {later, b.emit("NonZero", {b.emit("Less", {later, part(0, -1)})})});
}

/// (batch, classes, count): whether a row is valid and of a class.
Value* membership(Builder& b, Value* classes, Value* valid) {
  Value* ids = masked(b, valid, b.cast(classes, DType::i64), 0);
  Value* all = b.unsqueeze(distinct(b, ids), {2});
  return b.emit("And", {b.emit("Equal", {b.unsqueeze(ids, {1}), all}), b.unsqueeze(valid, {1})});
}

}  // namespace

Value* best_rows(Builder& b, Value* rows, Value* scores, int64_t limit) {
  Value* count = b.sizes({rows->type.shape[1]});
  if (limit > 0) count = b.emit("Min", {count, b.integers({limit})});
  Value* order = b.emit_all("TopK", {scores, count}, {{"axis", 1}})[1];
  return b.emit("GatherND", {rows, b.unsqueeze(order, {2})}, {{"batch_dims", 1}});
}

Value* survivors(Builder& b, Value* boxes, Value* classes, Value* valid, float threshold) {
  // To MXNet a box whose corners are swapped is empty, where ONNX would put them in order.
  Value* low = b.slice(boxes, 2, 0, 2);
  boxes = b.cast(joined(b, {low, b.emit("Max", {low, b.slice(boxes, 2, 2, 4)})}, 2), DType::f32);
  // Ranks stand in for the scores, since ONNX leaves ties open.
  Value* count = row_count(b, boxes);
  Value* ranks = b.cast(b.emit("Sub", {count, positions(b, count)}), DType::f32);
  Value* scores = masked(b, classes ? membership(b, classes, valid) : b.unsqueeze(valid, {1}), ranks, 0);
  const auto number = [&](float x) { return b.constant(Tensor::vector<float>({x})); };
  // A row for each survivor: its image, its class and its place.
  Value* selected = b.emit("NonMaxSuppression",
                           {boxes, scores, b.unsqueeze(count, {0}), number(std::min(threshold, 1.0F)), number(0.5F)});
  const auto columns = [&](Value* which) { return b.emit("Gather", {selected, which}, {{"axis", 1}}); };
  Value* none = filled(b, b.emit("Shape", {valid}), -1, DType::i64);
  return with_number(b, "Greater", b.emit("ScatterND", {none, columns(b.integers({0, 2})), columns(b.size(1))}), -1);
}

Value* compacted(Builder& b, Value* rows, Value* kept) {
  // The other rows fill the places from the end, which negative indices count from.
  Value* kept_so_far = b.emit("CumSum", {b.cast(kept, DType::i64), b.size(1)});
  Value* back = b.emit("Where", {kept, b.size(0), positions(b, row_count(b, rows))});
  Value* places = with_number(b, "Sub", b.emit("Sub", {kept_so_far, back}), 1);
  Value* cleared = masked(b, b.unsqueeze(kept, {2}), rows, -1);
  places = b.emit("Expand", {b.unsqueeze(places, {2}), b.sizes({1, 1, rows->type.shape[2]})});
  return b.emit("ScatterElements", {rows, places, cleared}, {{"axis", 1}});
}

}  // namespace qfuse::mxnet
