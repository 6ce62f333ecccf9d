#include <cmath>

#include "formats/mxnet/idioms.hpp"
#include "formats/mxnet/suppression.hpp"

namespace qfuse::mxnet {
namespace {

using Floats = std::vector<float>;

constexpr double infinity = std::numeric_limits<double>::infinity();

Floats floats(Builder& b, std::string_view name, const Floats& otherwise) {
  Floats list = b.get<Floats>(name, otherwise);
  require(list.size() == otherwise.size(), "{} needs {} numbers, not {}", name, otherwise.size(), list.size());
  return list;
}

Value* column(Builder& b, Value* rows, int64_t index) { return b.squeeze(b.slice(rows, 2, index, index + 1), {2}); }

/// `rows` with `columns` in place of those from `start`.
Value* with_columns(Builder& b, Value* rows, int64_t start, Value* columns) {
  const int64_t end = start + columns->type.shape[2].value();
  const int64_t width = rows->type.shape[2].value();
  Values parts{columns};
  if (start > 0) parts.insert(parts.begin(), b.slice(rows, 2, 0, start));
  if (end < width) parts.push_back(b.slice(rows, 2, end, width));
  return joined(b, parts, 2);
}

/// Boxes by their centres and sizes, each (batch, count, 2).
struct Boxes {
  Value* centres;
  Value* sizes;
};

Boxes read_boxes(Builder& b, Value* boxes, bool as_corners) {
  b.expect_rank(boxes, 3);
  b.expect(boxes->type.shape[2], 4, "the number of coordinates");
  Value* first = b.slice(boxes, 2, 0, 2);
  Value* second = b.slice(boxes, 2, 2, 4);
  if (!as_corners) return {first, second};
  return {with_number(b, "Mul", b.emit("Add", {first, second}), 0.5), b.emit("Sub", {second, first})};
}

Value* write_boxes(Builder& b, const Boxes& boxes, bool as_corners) {
  if (!as_corners) return joined(b, {boxes.centres, boxes.sizes}, 2);
  Value* half = with_number(b, "Mul", boxes.sizes, 0.5);
  return joined(b, {b.emit("Sub", {boxes.centres, half}), b.emit("Add", {boxes.centres, half})}, 2);
}

/// The corners of anchors that are moved and stretched. `limit` caps the logarithm of the stretch, if it is positive.
Value* decode(Builder& b, Value* deltas, const Floats& scales, const Boxes& anchors, double limit) {
  deltas = b.emit("Mul", {deltas, b.cast(b.constant(Tensor::vector(scales)), deltas->type.dtype)});
  auto [shift, stretch] = read_boxes(b, deltas, false);
  b.expect(deltas->type.shape[1], anchors.sizes->type.shape[1], "the number of boxes");
  if (limit > 0) stretch = with_number(b, "Min", stretch, limit);
  return write_boxes(b,
                     {b.emit("Add", {b.emit("Mul", {shift, anchors.sizes}), anchors.centres}),
                      b.emit("Mul", {b.emit("Exp", {stretch}), anchors.sizes})},
                     true);
}

Value* box_decode(Builder& b) {
  Floats scales;
  for (const auto* name : {"std0", "std1", "std2", "std3"}) scales.push_back(b.get<float>(name, 1));
  const Boxes anchors = read_boxes(b, b.input(1), b.choice("format", {"center", "corner"}) == "corner");
  return decode(b, b.input(0), scales, anchors, b.get<double>("clip", -1));
}

Value* box_nms(Builder& b) {
  const Dims& shape = b.input()->type.shape;
  require(shape.size() >= 2, "the boxes need two axes or more, but are {}", b.input()->type);
  const Dim& count = shape[shape.size() - 2];
  const int64_t width = shape.back().value();
  const auto start = b.get<int64_t>("coord_start", 2);
  const auto score = b.get<int64_t>("score_index", 1);
  const auto id = b.get<int64_t>("id_index", -1);
  require(start >= 0 && start <= width - 4 && score >= 0 && score < width && id < width,
          "coord_start, score_index and id_index must lie inside rows of {}", width);
  const auto limit = b.get<int64_t>("topk", -1);
  const auto overlap = b.get<float>("overlap_thresh", 0.5F);
  require(overlap >= 0, "overlap_thresh cannot be {}", overlap);
  const auto least = b.get<float>("valid_thresh", 0);
  const auto background = b.get<int64_t>("background_id", -1);
  const bool by_class = !b.flag("force_suppress") && id >= 0;
  const bool reads_corners = b.choice("in_format", {"corner", "center"}) == "corner";
  const bool writes_corners = b.choice("out_format", {"corner", "center"}) == "corner";
  if (limit == 0) return b.input();

  const auto is_valid = [&](Value* rows, Value* scores) {
    Value* valid = with_number(b, "Greater", scores, least);
    if (id < 0) return valid;
    return b.emit("And", {valid, b.emit("Not", {with_number(b, "Equal", column(b, rows, id), background)})});
  };
  Value* rows = b.reshape(b.input(), {product(std::span(shape).first(shape.size() - 2)), count, width});
  Value* scores = column(b, rows, score);
  rows = best_rows(b, rows, masked(b, is_valid(rows, scores), scores, -infinity), limit);
  Value* boxes = b.slice(rows, 2, start, start + 4);
  Value* corners = reads_corners ? boxes : write_boxes(b, read_boxes(b, boxes, false), true);
  Value* valid = is_valid(rows, column(b, rows, score));
  Value* kept = survivors(b, corners, by_class ? column(b, rows, id) : nullptr, valid, overlap);
  if (reads_corners != writes_corners) {
    // MXNet takes a negative first coordinate for an unused row, and leaves the box as it is.
    Value* converted = writes_corners ? corners : write_boxes(b, read_boxes(b, boxes, true), false);
    Value* negative = with_number(b, "Less", b.slice(boxes, 2, 0, 1), 0);
    rows = with_columns(b, rows, start, b.emit("Where", {negative, boxes, converted}));
  }
  rows = compacted(b, rows, kept);
  if (limit > 0) {
    Value* missing = b.emit("Sub", {b.sizes({count}), b.emit("Shape", {rows}, {{"start", 1}, {"end", 2}})});
    rows = b.emit("Pad", {rows, joined(b, {b.integers({0}), missing}, 0), b.scalar_like(-1, rows), b.integers({1})});
  }
  return b.reshape(rows, shape);
}

Value* clipped_if(Builder& b, bool clips, Value* x) {
  return clips ? b.emit("Clip", {x, b.scalar_like(0, x), b.scalar_like(1, x)}) : x;
}

Value* multibox_prior(Builder& b) {
  b.expect_rank(b.input(), 4);
  const Dims& shape = b.input()->type.shape;
  const Floats sizes = b.get<Floats>("sizes", {1});
  const Floats ratios = b.get<Floats>("ratios", {1});
  const Floats steps = floats(b, "steps", {-1, -1});
  const Floats offsets = floats(b, "offsets", {0.5F, 0.5F});

  // From a cell's centre to the corners of each of its anchors, across and down.
  Floats across, down;
  const auto add_anchor = [&](float size, float ratio) {
    const float x = size * std::sqrt(ratio) / 2;
    const float y = size / std::sqrt(ratio) / 2;
    across.insert(across.end(), {-x, 0, x, 0});
    down.insert(down.end(), {0, -y, 0, y});
  };
  for (const float size : sizes) add_anchor(size, ratios[0]);
  for (size_t i = 1; i < ratios.size(); ++i) add_anchor(sizes[0], ratios[i]);
  const int64_t anchors = std::ssize(across) / 4;
  const auto table = [&](const Floats& list) { return b.constant(Tensor::of({std::ssize(list) / 4, 4}, list)); };

  const auto cells = [&](size_t axis) { return b.cast(b.size(shape[2 + axis]), DType::f32); };
  const auto centres = [&](size_t axis, const Floats& coordinates) {
    Value* step =
        steps[0] > 0 && steps[1] > 0 ? b.scalar(steps[axis], DType::f32) : b.emit("Reciprocal", {cells(axis)});
    Value* places = with_number(b, "Add", b.cast(positions(b, b.size(shape[2 + axis])), DType::f32), offsets[axis]);
    return b.emit("Mul", {padded_to_rank(b, b.emit("Mul", {places, step}), axis == 0 ? 4 : 3), table(coordinates)});
  };
  Value* widths = b.emit("Mul", {table(across), b.emit("Div", {cells(0), cells(1)})});
  Value* boxes = b.emit("Add", {b.emit("Add", {centres(0, {0, 1, 0, 1}), table(down)}),
                                b.emit("Add", {centres(1, {1, 0, 1, 0}), widths})});
  boxes = b.reshape(boxes, {1, shape[2] * shape[3] * anchors, 4});
  return b.cast(clipped_if(b, b.flag("clip"), boxes), b.input()->type.dtype);
}

/// Suppressed rows keep their places, scores and boxes, and so do those past nms_topk: only the class becomes -1.
Value* multibox_detection(Builder& b) {
  Value* probabilities = b.input(0);
  b.expect_rank(probabilities, 3);
  const Dims& shape = probabilities->type.shape;
  require(b.get<int64_t>("background_id", 0) == 0, "the attribute background_id must be 0");
  const auto overlap = b.get<float>("nms_threshold", 0.5F);
  const auto limit = b.get<int64_t>("nms_topk", -1);
  const bool by_class = !b.flag("force_suppress");

  Value* objects = b.slice(probabilities, 1, 1, shape[1]);
  Value* scores = b.emit("ReduceMax", {objects, b.integers({1})}, {{"keepdims", 0}});
  Value* classes = b.cast(b.emit("ArgMax", {objects}, {{"axis", 1}, {"keepdims", 0}}), scores->type.dtype);
  Value* deltas = b.reshape(b.input(1), {shape[0], shape[2], 4});
  Value* boxes =
      decode(b, deltas, floats(b, "variances", {0.1F, 0.1F, 0.2F, 0.2F}), read_boxes(b, b.input(2), true), 0);
  Value* rows =
      joined(b, {b.unsqueeze(classes, {2}), b.unsqueeze(scores, {2}), clipped_if(b, b.flag("clip", true), boxes)}, 2);
  rows = compacted(b, rows, with_number(b, "GreaterOrEqual", scores, b.get<float>("threshold", 0.01F)));
  if (overlap <= 0 || overlap > 1) return rows;

  Value* best = best_rows(b, rows, column(b, rows, 1), limit);
  classes = column(b, best, 0);
  // Here an overlap that equals the threshold suppresses too.
  Value* kept = survivors(b, b.slice(best, 2, 2, 6), by_class ? classes : nullptr,
                          with_number(b, "Greater", classes, -1), std::nextafter(overlap, 0.0F));
  best = with_columns(b, best, 0, b.unsqueeze(masked(b, kept, classes, -1), {2}));
  if (limit > 0) {
    Value* rest = b.emit("Slice", {rows, b.integers({limit}), b.sizes({shape[2]}), b.integers({1})});
    Value* is_data = b.constant(Tensor::vector<bool>({false, true, true, true, true, true}));
    best = joined(b, {best, masked(b, is_data, rest, -1)}, 1);
  }
  return b.reshape(best, {shape[0], shape[2], 6});
}

Shape pooled_size(Builder& b) {
  Shape size = b.get<Shape>("pooled_size");
  require(size.size() == 2, "pooled_size needs 2 numbers, not {}", size.size());
  b.expect_rank(b.input(1), 2);
  b.expect(b.input(1)->type.shape[1], 5, "the length of a region");
  return size;
}

Value* roi_pooling(Builder& b) {
  return b.emit("MaxRoiPool", {b.input(0), b.input(1)},
                {{"pooled_shape", pooled_size(b)}, {"spatial_scale", b.get<float>("spatial_scale")}});
}

Value* roi_align(Builder& b) {
  const Shape size = pooled_size(b);
  Value* images = b.cast(b.squeeze(b.slice(b.input(1), 1, 0, 1), {1}), DType::i64);
  Value* pooled = b.emit("RoiAlign", {b.input(0), b.slice(b.input(1), 1, 1, 5), images},
                         {{"coordinate_transformation_mode", b.flag("aligned") ? "half_pixel" : "output_half_pixel"},
                          {"output_height", size[0]},
                          {"output_width", size[1]},
                          {"sampling_ratio", std::max<int64_t>(b.get<int64_t>("sample_ratio", -1), 0)},
                          {"spatial_scale", b.get<float>("spatial_scale")}});
  if (!b.flag("position_sensitive")) return pooled;
  // Each cell has a channel of its own: the diagonal of channels and cells.
  const int64_t cells = element_count(size);
  const Dim& regions = pooled->type.shape[0];
  const Dim channels = floor_div(pooled->type.shape[1], Dim(cells));
  const Dim square = Dim(cells) * cells;
  Value* diagonal = b.emit("Slice", {b.reshape(pooled, {regions, channels, square}), b.integers({0}), b.sizes({square}),
                                     b.integers({2}), b.integers({cells + 1})});
  return b.reshape(diagonal, {regions, channels, size[0], size[1]});
}

}  // namespace

Translations detection_translations() {
  return {
      {"_contrib_box_nms _contrib_box_non_maximum_suppression _npx_box_nms", single(box_nms)},
      {"_contrib_box_decode _npx_box_decode", single(box_decode)},
      {"_contrib_MultiBoxPrior MultiBoxPrior _npx_multibox_prior", single(multibox_prior)},
      {"_contrib_MultiBoxDetection MultiBoxDetection _npx_multibox_detection", single(multibox_detection)},
      {"ROIPooling _npx_roi_pooling", single(roi_pooling)},
      {"_contrib_ROIAlign _npx_roi_align", single(roi_align)},
  };
}

}  // namespace qfuse::mxnet
