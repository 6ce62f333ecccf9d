#include "passes/bytes.hpp"

#include <cmath>
#include <utility>

#include "ops/internal.hpp"
#include "ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/quantized.hpp"
#include "ops/resize.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool scales_run_along(const Node& dequantize, int64_t axis) {
  return dequantize.input(1)->constant.size() == 1 ||
         normalize_axis(op_of<DequantizeLinear>(dequantize).axis, dequantize.input(0)->type.rank()) == axis;
}

Tensor unsigned_zero_points(const Value* bytes, const Value* given) {
  return as_bytes(given ? given->constant : Tensor::zeros(bytes->type.dtype, {}), DType::u8);
}

bool is_symmetric(const Value* bytes, const Value* zero_points) {
  return std::ranges::all_of(unsigned_zero_points(bytes, zero_points).to_vector<int32_t>(),
                             [](int32_t zero_point) { return zero_point == 128; });
}

bool is_symmetric(const Node& dequantize) { return is_symmetric(dequantize.input(0), dequantize.input(2)); }

/// Each weight less the zero point of its channel, or an empty handle if some difference does not fit.
Tensor centred(const Tensor& weights, int64_t axis, std::span<const int8_t> zero_points) {
  Tensor result = weights.clone();
  const int64_t run = element_count(std::span(weights.shape()).subspan(axis + 1));
  for (std::span<int8_t> rest = result.elements<int8_t>(); !rest.empty();)
    for (const int8_t zero_point : zero_points) {
      for (int8_t& weight : rest.first(run)) {
        if (!std::in_range<int8_t>(weight - zero_point)) return {};
        weight = static_cast<int8_t>(weight - zero_point);
      }
      rest = rest.subspan(run);
    }
  return result;
}

}  // namespace

bool converts_to_bytes(const Node& node) { return only_converts(node) && node.output()->type.quantization; }

bool dequantizes_activations(const Node& node) { return is_dequantize(node) || node.op.is<DynamicDequantize>(); }

bool dequantizes_constant(const Node& node) {
  return node.op.is<DequantizeLinear>() && is_8_bit_integer(node.input(0)->type.dtype) &&
         op_of<DequantizeLinear>(node).block_size == 0 && std::ranges::all_of(node.inputs, is_constant_or_absent);
}

bool looks_up_bytes(const Node& node) {
  const auto* gather = node.op.as<Gather>();
  const Node* table = gather ? node.input(0)->producer : nullptr;
  if (table == nullptr || !dequantizes_constant(*table) || node.input(1)->constant) return false;
  // A quantized value has a scale that can be divided by, and that keeps the order of its bytes.
  const float scale = scalar_of(table->input(1)).value_or(1);
  return normalize_axis(gather->axis, node.input(0)->type.rank()) == 0 && scales_run_along(*table, 0) &&
         std::isnormal(scale) && scale > 0;
}

bool is_nearest_resize(const Node& node) {
  const auto* resize = node.op.as<Resize>();
  return resize && resize->mode == "nearest" && resize->coordinate_transformation_mode != "tf_crop_and_resize";
}

bool holds_recurrent_bytes(const Value* value) {
  return value->producer != nullptr && dequantizes_constant(*value->producer) && is_symmetric(*value->producer) &&
         obstacle_to_int8(*value->producer, 1, value->type.shape.back().value()).empty();
}

Tensor as_bytes(const Tensor& bytes, DType dtype) {
  if (bytes.dtype() == dtype) return bytes;
  const Tensor moved(dtype, bytes.shape());
  std::transform(bytes.data(), bytes.data() + bytes.size(), moved.data(),
                 [](std::byte level) { return level ^ std::byte{0x80}; });
  return moved;
}

Value* unsigned_bytes(Match& m, Value* raw) {
  if (raw->constant) return raw->type.dtype == DType::u8 ? raw : m.constant(as_bytes(raw->constant, DType::u8));
  const bool is_ours = raw->producer != nullptr && raw->producer->op.is<DynamicQuantizeLinear>();
  return is_ours ? raw : m.emit(Relabel{DType::u8}, {raw});
}

Value* unsigned_zero_point(Match& m, const Value* bytes, Value* given) {
  return given ? unsigned_bytes(m, given) : m.constant(unsigned_zero_points(bytes, nullptr));
}

Value* take_weights(Match& m, Layer& layer, Value* bytes, const Value* zero_points) {
  Tensor integers = as_bytes(bytes->constant, DType::i8);
  if (!is_symmetric(bytes, zero_points)) {
    std::vector<int8_t> each = as_bytes(unsigned_zero_points(bytes, zero_points), DType::i8).to_vector<int8_t>();
    each.resize(integers.shape()[layer.output_axis], each[0]);
    if (Tensor fitting = centred(integers, layer.output_axis, each))
      integers = std::move(fitting);
    else
      layer.weight_zero_points = std::move(each);
  }
  return integers.data() == bytes->constant.data() ? bytes : m.constant(integers);
}

Value* take_dequantized_weights(Match& m, Layer& layer, const Node& dequantize, float data_scale) {
  Value* stored = dequantize.input(0);
  const int64_t depth = stored->constant.size() / std::ssize(layer.epilogue.scale);
  if (const std::string obstacle = obstacle_to_int8(dequantize, layer.output_axis, depth); !obstacle.empty())
    return m.decline("{}", obstacle);
  const std::vector<float> scales = dequantize.input(1)->constant.to_vector<float>();
  for (size_t channel = 0; float& scale : layer.epilogue.scale) scale *= data_scale * scales[channel++ % scales.size()];
  return take_weights(m, layer, stored, dequantize.input(2));
}

std::vector<Quantization> meanings_of(const Node& dequantize) {
  const std::vector<int32_t> zero_points =
      unsigned_zero_points(dequantize.input(0), dequantize.input(2)).to_vector<int32_t>();
  std::vector<Quantization> meanings;
  for (const float scale : dequantize.input(1)->constant.elements<float>())
    meanings.push_back({scale, zero_points[meanings.size() % zero_points.size()]});
  return meanings;
}

std::string obstacle_to_int8(const Node& dequantize, int64_t output_axis, int64_t depth) {
  if (!dequantizes_constant(dequantize)) return "its weights are not bytes with one scale, or one for each channel";
  if (!scales_run_along(dequantize, output_axis)) return "its weights' scales do not run along the output channels";
  if (depth > (is_symmetric(dequantize) ? Target::max_int8_depth : max_depth_with_zero_points))
    return formatted("a sum of {} products could overflow 32 bits", depth);
  return {};
}

}  // namespace qfuse::passes
