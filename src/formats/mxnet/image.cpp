#include <cmath>

#include "formats/mxnet/windows.hpp"

namespace qfuse::mxnet {
namespace {

Dims image_size(Builder& b, const Value* image) {
  b.expect_rank(image, 4);
  return {image->type.shape[2], image->type.shape[3]};
}

Value* crop(Builder& b) {
  const Dims whole = image_size(b, b.input());
  const Dims given = to_dims(per_axis(b, "h_w", 2, 0));
  const Dims size = b.inputs().size() > 1 ? image_size(b, b.input(1)) : given;
  const Shape offset = per_axis(b, "offset", 2, 0);
  Dims begin;
  Dims end;
  for (const size_t axis : {0, 1}) {
    begin.push_back(b.flag("center_crop") ? floor_div(whole[axis] - size[axis], Dim(2)) : offset[axis]);
    end.push_back(begin[axis] + size[axis]);
    const Dim spare = whole[axis] - end[axis];
    require(!spare.is_constant() || spare.value() >= 0, "it reaches up to {} in a size of {}", end[axis], whole[axis]);
  }
  Value* cropped = b.emit("Slice", {b.input(), b.sizes(begin), b.sizes(end), b.integers({2, 3})});
  // A slice would be content with less. This checks the size, and lets later nodes rely on it.
  return b.reshape(cropped, {b.input()->type.shape[0], b.input()->type.shape[1], size[0], size[1]});
}

Value* resize(Builder& b, Value* x, const Dims& size, const OnnxAttributes& attributes) {
  if (size == image_size(b, x)) return x;
  return b.emit("Resize", {x, nullptr, nullptr, b.sizes({x->type.shape[0], x->type.shape[1], size[0], size[1]})},
                attributes);
}

Value* upsample_with_weights(Builder& b, int64_t scale) {
  const auto both = [](int64_t number) { return formatted("({0}, {0})", number); };
  b.expect_rank(b.input(1), 4);
  const std::string channels = to_string(b.input(1)->type.shape[0]);
  return b.translate("Deconvolution", {b.input(0), b.input(1)},
                     {{"kernel", both(2 * scale - scale % 2)},
                      {"stride", both(scale)},
                      {"pad", both(scale / 2)},
                      {"num_filter", channels},
                      {"num_group", channels}});
}

Value* upsampling(Builder& b) {
  b.ignore({"num_filter"});
  const int64_t scale = per_axis(b, "scale", 1, 0)[0];
  require(scale > 0, "the attribute scale must be at least 1");
  const bool sums = b.choice("multi_input_mode", {"concat", "sum"}) == "sum";
  if (b.choice("sample_type", {"nearest", "bilinear"}) == "bilinear") return upsample_with_weights(b, scale);
  const OnnxAttributes repeating{{"coordinate_transformation_mode", std::string("asymmetric")},
                                 {"nearest_mode", std::string("floor")}};
  const Dims first = image_size(b, b.input());
  Values parts;
  for (Value* x : b.inputs()) parts.push_back(resize(b, x, {first[0] * scale, first[1] * scale}, repeating));
  return sums ? b.translate("add_n", parts) : joined(b, parts, 1);
}

/// Rounded down. A scale that is a simple fraction keeps the size a formula.
Dim scaled(const Dim& size, float scale) {
  require(scale > 0 && scale < 0x1p20F, "a scale cannot be {}", scale);
  for (int64_t denominator = 1; !size.is_constant() && denominator <= 1024; ++denominator) {
    const int64_t numerator = std::llround(double{scale} * static_cast<double>(denominator));
    if (static_cast<float>(numerator) / static_cast<float>(denominator) == scale)
      return floor_div(size * numerator, Dim(denominator));
  }
  return static_cast<int64_t>(scale * static_cast<float>(size.value()));
}

Value* bilinear_resize(Builder& b) {
  const std::string mode =
      b.choice("mode", {"size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"});
  Dims size = image_size(b, b.input(mode == "like" ? 1 : 0));
  for (size_t axis = 0; const std::string name : {"height", "width"}) {
    Dim& length = size[axis++];
    const auto given = b.get<int64_t>(name, 1);
    const std::optional<float> scale = b.find<float>("scale_" + name);
    const Dim odd = length - floor_div(length, Dim(2)) * 2;
    const Dim mismatch = mode.starts_with("to_even") ? odd : 1 - odd;
    if (mode == "size")
      length = scale && b.find<float>("scale_height") ? scaled(length, *scale) : given;  // It switches both on.
    else if (mode == "odd_scale")
      length = scaled(length - odd, b.get<float>("scale_" + name)) + odd;
    else if (mode != "like")
      length = mode.ends_with("up") ? length + mismatch : length - mismatch;
  }
  const std::string coordinates = b.flag("align_corners", true) ? "align_corners" : "pytorch_half_pixel";
  return resize(b, b.input(), size, {{"mode", std::string("linear")}, {"coordinate_transformation_mode", coordinates}});
}

Value* pad(Builder& b) {
  Value* x = b.input();
  const size_t rank = b.get<Shape>("pad_width").size() / 2;
  const Shape pairs = per_axis(b, "pad_width", 2 * rank, 0);
  b.expect_rank(x, static_cast<int64_t>(rank));
  Shape pads(pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) pads[i % 2 * rank + i / 2] = pairs[i];
  return b.emit("Pad", {x, b.integers(pads), b.scalar_like(b.get<double>("constant_value", 0), x)},
                {{"mode", b.choice("mode", {"constant", "edge", "reflect"})}});
}

/// Pixels with their channels last become shares of 255, with their channels first.
Value* to_tensor(Builder& b) {
  return with_number(b, "Div", moved_axis(b, b.cast(b.input(), DType::f32), -1, -3), 255);
}

Value* normalize(Builder& b) {
  Value* x = b.input();
  const Dim& channels = x->type.shape[normalize_axis(-3, x->type.rank())];
  const auto per_channel = [&](std::string_view name, float otherwise) {
    const auto numbers = b.get<std::vector<float>>(name, {otherwise});
    if (numbers.size() > 1) b.expect(channels, std::ssize(numbers), "the number of channels");
    return b.cast(b.constant(Tensor::of({std::ssize(numbers), 1, 1}, numbers)), x->type.dtype);
  };
  Value* centred = b.emit("Sub", {x, per_channel("mean", 0)});
  return b.emit("Div", {centred, per_channel("std", 1)});
}

}  // namespace

Translations image_translations() {
  return {
      {"Crop", single(crop)},
      {"UpSampling", single(upsampling)},
      {"_contrib_BilinearResize2D", single(bilinear_resize)},
      {"Pad pad", single(pad)},
      {"_image_to_tensor _npx__image_to_tensor", single(to_tensor)},
      {"_image_normalize _npx__image_normalize", single(normalize)},
  };
}

}  // namespace qfuse::mxnet
