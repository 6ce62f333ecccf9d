#include "formats/onnx/expansion.hpp"
#include "ops/pool.hpp"
#include "ops/registry.hpp"

namespace qfuse::onnx {
namespace {

Term element(Term list, int64_t index) {
  return list.slice(0, list.expansion->list(index), list.expansion->list(index + 1));
}

/// Each pixel's coordinates, last axis first, go through the matrix.
Terms affine_grid(Expansion& g) {
  const Term matrices = g.input(0, 3);
  const Term size = g.input(1, 1);
  const int64_t count = size.type().shape[0].value() - 2;
  require(count == 2 || count == 3, "the size must have 4 or 5 elements, but is {}", size.type());
  const DType dtype = matrices.type().dtype;
  const double inset = g.integer("align_corners", 0) != 0 ? 0 : 1;
  const auto column = [&](int64_t index) {
    const Term entries = matrices.slice(2, g.list(index), g.list(index + 1));
    return entries.reshape({matrices.size(0), g.list(Shape(count, 1)), g.list(count)});
  };
  Term grid = column(count);
  for (int64_t index = 0; index < count; ++index) {
    const Term length = element(size, count + 1 - index);
    const Term span = g("Max", {length.cast(dtype) + (inset - 1), matrices.like(1)});
    grid = grid + ((length.count_up(index + 1).cast(dtype) * 2 + inset) / span - 1) * column(index);
  }
  return {grid};
}

/// Negative pads crop. Either way, the odd pixel is at the end.
Terms center_crop_pad(Expansion& g) {
  const Term x = g.input(0);
  const Term axes = g.list(g.take<Shape>("axes").value_or(row_major(x.rank())));
  const Term growth = g.input(1, 1).cast(DType::i64) - g("Gather", {x.shape(), axes});
  const Term before = growth / 2;
  return {g("Pad", {x, g.concat({before, growth - before}), {}, axes})};
}

/// The values come from the operator that has kernels, which is all that is left if nothing reads the indices.
Terms max_pool(Expansion& g) {
  if (!g.wants_output(1)) return {};
  const Op pool = ops::make_op("MaxPool", g.remaining_attributes());
  return {g.add(pool, {g.input(0)})[0], g.add(ops::MaxPoolWithIndices{*pool.as<ops::MaxPool>()}, {g.input(0)})[1]};
}

Terms max_unpool(Expansion& g) {
  const Term x = g.input(0);
  const int64_t count = x.rank() - 2;
  require(count > 0, "the input must have batch, channels and spatial axes, but is {}", x.type());
  const Term kernel = g.list(ops::checked_list(g.take<Shape>("kernel_shape"), "kernel_shape", count, 1));
  const Term strides = g.list(ops::checked_list(g.take<Shape>("strides"), "strides", count, 1));
  const Shape pads = ops::checked_list(g.take<Shape>("pads"), "pads", 2 * count, 0);
  const auto margin = [&](int64_t side) { return g.list(Shape(&pads[side * count], &pads[side * count] + count)); };
  const Term shape =
      g.optional_input(2)
          ? g.input(2, 1)
          : g.concat({x.sizes(0, 2), (x.sizes(2, x.rank()) - 1) * strides + kernel - margin(0) - margin(1)});
  const auto flat = [&](Term any) { return any.reshape({g.list(-1)}); };
  const Term zeros = g("Expand", {x.like(0), shape});
  return {g("ScatterElements", {flat(zeros), flat(g.input(1)), flat(x)}).reshape({shape})};
}

/// GridSample reads each tap of each window, and a 1×1 convolution weighs them.
Terms deform_conv(Expansion& g) {
  const Term x = g.input(0);
  const Term weights = g.input(1, x.rank());
  const Term offsets = g.input(2, x.rank());
  const int64_t count = x.rank() - 2;
  const ops::Window window{.dilations = g.take<Shape>("dilations"),
                           .kernel_shape = g.take<Shape>("kernel_shape"),
                           .pads = g.take<Shape>("pads"),
                           .strides = g.take<Shape>("strides")};
  require(count == 2 || count == 3, "the input must have 2 or 3 spatial axes, but is {}", x.type());
  const Shape kernel = window.kernel_of(weights.type().shape);
  const std::vector<WindowAxis> axes = window.declared_axes(x.rank(), kernel);
  const Dims pixels = window.output_sizes(x.type().shape, kernel);
  require(std::equal(pixels.begin(), pixels.end(), offsets.type().shape.begin() + 2, std::not_fn(never_equal)),
          "the offsets {} must have the output's sizes {}", offsets.type(), bracketed(pixels));
  const Term groups = g.list(g.integer("offset_group", 1));
  const Term images = x.size(0) * groups;
  const Term taps = g.list(element_count(kernel));
  const Term output = offsets.sizes(2, x.rank());
  const DType dtype = x.type().dtype;

  const Term shifts = offsets.reshape({images, taps, g.list(count), output});
  Terms coordinates;
  for (int64_t axis = count - 1, inner_taps = 1; axis >= 0; inner_taps *= kernel[axis--]) {
    const Term tap = g("Mod", {taps.count_up(count) / g.list(inner_taps), g.list(kernel[axis])});
    const Term start = offsets.size(2 + axis).count_up(count - 1 - axis) * g.list(axes[axis].stride);
    const Term whole = tap * g.list(axes[axis].dilation) + (start - g.list(axes[axis].pad_begin));
    const Term place = g("Gather", {shifts, g.constant(Tensor::scalar(axis))}, {{"axis", 2}}) + whole.cast(dtype);
    coordinates.push_back(((place * 2 + 1) / x.size(2 + axis).cast(dtype) - 1).unsqueeze({-1}));
  }
  const Term grid =
      g.concat(coordinates, -1).reshape({images, taps * offsets.size(2), offsets.sizes(3, x.rank()), g.list(count)});
  const Term channels = x.size(1) / groups;
  Term samples = g("GridSample", {x.reshape({images, channels, x.sizes(2, x.rank())}), grid});
  if (const Term mask = g.optional_input(4))
    samples = samples * mask.reshape({images, g.list(1), grid.sizes(1, count + 1)});
  const Term filters = weights.reshape({weights.size(0), weights.size(1) * taps, g.list(Shape(count, 1))});
  return {g("Conv", {samples.reshape({x.size(0), x.size(1) * taps, output}), filters, g.optional_input(3)},
            {{"group", g.integer("group", 1)}})};
}

/// The mode "CRD" of opset 28 orders the channels differently.
Terms space_to_depth(Expansion& g) {
  const std::string mode = g.text("mode", "DCR");
  if (mode == "DCR") return {};
  require(mode == "CRD", "the mode '{}' is not supported", mode);
  const Term x = g.input(0, 4);
  const Term y = g("SpaceToDepth", {x}, g.remaining_attributes());
  const Term blocks = y.reshape({y.size(0), y.size(1) / x.size(1), x.size(1), y.sizes(2, 4)});
  return {blocks.transpose({0, 2, 1, 3, 4}).reshape({y.shape()})};
}

}  // namespace

std::span<const Expander> image_expanders() {
  static constexpr Expander expanders[] = {
      {"AffineGrid", affine_grid}, {"CenterCropPad", center_crop_pad}, {"DeformConv", deform_conv},
      {"MaxPool", max_pool},       {"MaxUnpool", max_unpool},          {"SpaceToDepth", space_to_depth},
  };
  return expanders;
}

}  // namespace qfuse::onnx
