#include <limits>
#include <utility>

#include "ops/conv_transpose.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/shape.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {

// Tap k of a transposed convolution adds pixel i to position i * stride + k * dilation. So the positions of one
// remainder by the stride, a phase, are an ordinary convolution with the taps of that remainder. One Conv computes all
// phases as channels; a transpose spreads them over the pixels, and a slice crops what the pads leave out.
namespace {

using namespace ops;

// Where few taps fall on each phase, zeros fill the rest. Past this, the plain evaluation does less work.
constexpr double most_growth = 64;

/// How one spatial axis is rewritten.
struct Phases {
  WindowAxis original;
  WindowAxis conv{};
  int64_t crop_begin = 0;
  int64_t crop_end = 0;

  explicit Phases(const WindowAxis& axis) : original(axis) {
    const int64_t reach = (axis.extent() - 1) / axis.stride;
    conv.dilation = axis.dilation % axis.stride == 0 ? axis.dilation / axis.stride : 1;
    conv.kernel = reach / conv.dilation + 1;
    conv.pad_begin = std::max<int64_t>(0, reach - axis.pad_begin / axis.stride);
    crop_begin = axis.pad_begin - (reach - conv.pad_begin) * axis.stride;
    const int64_t tail = axis.extent() - axis.pad_end;  // From the last pixel's first tap to the output's end.
    conv.pad_end = std::max<int64_t>(0, ceil_div(tail, axis.stride) - 1);
    crop_end = (conv.pad_end + 1) * axis.stride - tail;
  }
  int64_t phase_of(int64_t tap) const { return tap * original.dilation % original.stride; }
  int64_t conv_tap_of(int64_t tap) const {
    return conv.kernel - 1 - tap * original.dilation / original.stride / conv.dilation;
  }
};

bool has_constant_weights(const Node& node) {
  return node.op.is<ConvTranspose>() && writes_float(node) && node.input(1)->constant &&
         is_constant_or_absent(node.input(2));
}

/// Absent if the node has to stay.
std::optional<std::vector<Phases>> phases_of(const Node& node) {
  const Shape& shape = node.input(1)->constant.shape();
  const auto axes = op_of<ConvTranspose>(node).axes(node.input(0)->type.shape, {shape.begin() + 2, shape.end()});
  if (!axes) return std::nullopt;
  std::vector<Phases> all(axes->begin(), axes->end());
  double growth = 1;
  for (const Phases& axis : all)
    growth *= static_cast<double>(axis.original.stride * axis.conv.kernel) / static_cast<double>(axis.original.kernel);
  return growth <= most_growth ? std::optional(all) : std::nullopt;
}

std::vector<float> bias_of(const Node& node) {
  if (node.input(2)) return node.input(2)->constant.to_vector<float>();
  return std::vector<float>(node.output()->type.shape[1].value());
}

/// The Conv's filters run over groups, then phases, then the group's own filters, so that a pixel's channels stay
/// together.
Value* emit_conv(Match& m, const Node& node, const std::vector<Phases>& axes) {
  const Tensor& given = node.input(1)->constant;
  const int64_t groups = op_of<ConvTranspose>(node).group;
  const int64_t channels = given.shape()[0] / groups;
  const int64_t filters = given.shape()[1];
  Shape kernel, dilations, pads(2 * axes.size());
  int64_t phases = 1;
  for (size_t i = 0; const Phases& axis : axes) {
    kernel.push_back(axis.conv.kernel);
    dilations.push_back(axis.conv.dilation);
    pads[i] = axis.conv.pad_begin;
    pads[axes.size() + i++] = axis.conv.pad_end;
    phases *= axis.original.stride;
  }
  const int64_t conv_taps = element_count(kernel);
  std::vector<int64_t> places{0};  // Of each tap, from the start of its filter and channel in the first phase.
  for (int64_t phases_left = phases, taps_left = conv_taps; const Phases& axis : axes) {
    phases_left /= axis.original.stride;
    taps_left /= axis.conv.kernel;
    for (const int64_t outer : std::exchange(places, {}))
      for (int64_t tap = 0; tap < axis.original.kernel; ++tap)
        places.push_back(outer + axis.phase_of(tap) * phases_left * filters * channels * conv_taps +
                         axis.conv_tap_of(tap) * taps_left);
  }

  Shape shape{groups * phases * filters, channels};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  const Tensor spread = Tensor::zeros(DType::f32, shape);
  const std::span<float> to = spread.elements<float>();
  const float* from = given.elements<float>().data();
  for (int64_t channel = 0; channel < groups * channels; ++channel)
    for (int64_t filter = 0; filter < filters; ++filter)
      for (const int64_t place : places)
        to[((channel / channels * phases * filters + filter) * channels + channel % channels) * conv_taps + place] =
            *from++;
  const std::vector<float> given_bias = bias_of(node);
  std::vector<float> bias(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i) bias[i] = given_bias[i / phases / filters * filters + i % filters];

  Value* output = m.emit(node, Conv{{.dilations = dilations, .kernel_shape = kernel, .pads = pads}, groups},
                         {node.input(0), m.constant(spread), m.constant(Tensor::vector(bias))});
  for (const Value* parameter : std::span(node.inputs).subspan(1))
    if (parameter) merge_names(output->producer->origins, parameter->origins);
  return output;
}

Value* list(Match& m, const Shape& integers) { return m.constant(Tensor::vector(integers)); }

/// Reshapes to `front` and then the convolution's spatial sizes times `factors`. Those come from the node's input, so
/// that the convolution keeps its one reader.
Value* reshape(Match& m, const Node& node, const std::vector<Phases>& axes, Value* value, Shape front,
               const Shape& factors) {
  Shape added;
  for (const Phases& axis : axes) added.push_back(axis.conv.pad_begin + axis.conv.pad_end + 1 - axis.conv.extent());
  const Dims image(node.input(0)->type.shape.begin() + 2, node.input(0)->type.shape.end());
  if (all_constant(image)) {
    for (size_t i = 0; i < axes.size(); ++i) front.push_back((image[i].value() + added[i]) * factors[i]);
    return m.emit(node, Reshape{}, {value, list(m, front)});
  }
  Value* sizes = m.emit(node, Add{}, {m.emit(node, ShapeOf{.start = 2}, {node.input(0)}), list(m, added)});
  sizes = m.emit(node, Mul{}, {sizes, list(m, factors)});
  return m.emit(node, Reshape{}, {value, m.emit(node, Concat{}, {list(m, front), sizes})});
}

Value* spread_phases(Match& m, const Node& node, const std::vector<Phases>& axes, Value* value) {
  const int64_t count = std::ssize(axes);
  const int64_t groups = op_of<ConvTranspose>(node).group;
  const int64_t filters = node.input(1)->constant.shape()[1];
  Shape strides, order{0, 1, 2 + count}, starts, ends, cropped;
  for (int64_t i = 0; const Phases& axis : axes) {
    strides.push_back(axis.original.stride);
    order.insert(order.end(), {3 + count + i, 2 + i});
    starts.push_back(axis.crop_begin);
    ends.push_back(axis.crop_end > 0 ? -axis.crop_end : std::numeric_limits<int64_t>::max());
    cropped.push_back(2 + i++);
  }
  if (element_count(strides) > 1) {
    Shape channels{0, groups, filters};
    channels.insert(channels.end() - 1, strides.begin(), strides.end());
    value = m.emit(node, Transpose{order}, {reshape(m, node, axes, value, channels, Shape(count, 1))});
    value = reshape(m, node, axes, value, {0, groups * filters}, strides);
  }
  if (std::ranges::any_of(axes, [](const Phases& axis) { return axis.crop_begin + axis.crop_end > 0; }))
    value = m.emit(node, Slice{}, {value, list(m, starts), list(m, ends), list(m, cropped)});
  value->type = node.output()->type;  // A slice has no formula where its input might be too short, but this one isn't.
  return value;
}

Value* expand(Match& m) {
  const Node& node = m.node(inner);
  const std::optional<std::vector<Phases>> axes = phases_of(node);
  if (!axes) return nullptr;
  Value* value = emit_conv(m, node, *axes);
  // An activation goes before the pixels move, where it can join the convolution.
  if (&m.root() != &node) value = m.emit(m.root().op, inputs_with(m.root(), value));
  return spread_phases(m, node, *axes, value);
}

Value* fold_affine(Match& m) {
  const Node& node = m.node(inner);
  const Affine affine = *as_affine(m.root());
  if (affine.axis.value_or(1) != 1) return nullptr;
  const auto of_filter = [&](const std::vector<float>& values, int64_t filter) {
    return values[affine.axis ? filter : 0];
  };
  const Tensor scaled = node.input(1)->constant.clone();
  const int64_t filters = scaled.shape()[1];
  const int64_t taps = scaled.size() / scaled.shape()[0] / filters;
  const int64_t group_size = scaled.size() / op_of<ConvTranspose>(node).group;
  for (int64_t i = 0; float& weight : scaled.elements<float>()) {
    weight *= of_filter(affine.scale, i / group_size * filters + i / taps % filters);
    ++i;
  }
  std::vector<float> bias = bias_of(node);
  for (int64_t i = 0; i < std::ssize(bias); ++i)
    bias[i] = bias[i] * of_filter(affine.scale, i) + of_filter(affine.bias, i);
  return m.emit(node, node.op, {node.input(0), m.constant(scaled), m.constant(Tensor::vector(bias))});
}

bool is_affine(const Node& node) { return as_affine(node).has_value(); }

bool treats_channels_alike(const Node& node) {
  const auto is_scalar = [](const Value* parameter) { return parameter == nullptr || parameter->type.rank() == 0; };
  return as_activation(node) && std::ranges::all_of(std::span(node.inputs).subspan(1), is_scalar);
}

}  // namespace

void expand_deconvolutions(Rewriter& rewriter) {
  if (std::ranges::none_of(rewriter.graph().nodes(), has_constant_weights)) return;
  const auto deconvolution = [] { return node(has_constant_weights).as(inner); };
  static const Rule rules[] = {
      {fusion::conv_batch_norm, node(is_affine, deconvolution(), y).commutative(), fold_affine},
      {fusion::conv_activation, node(treats_channels_alike, deconvolution()), expand},
      {{}, deconvolution(), expand},
  };
  // One by one, because the last would take every node first.
  for (const Rule& rule : rules) rewriter.apply({&rule, 1});
}

}  // namespace qfuse::passes
