#include "passes/bytes.hpp"

#include <cmath>

#include "ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/quantized.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

bool scales_run_along(const Node& dequantize, int64_t axis) {
  return dequantize.input(1)->constant.size() == 1 ||
         normalize_axis(op_of<DequantizeLinear>(dequantize).axis, dequantize.input(0)->type.rank()) == axis;
}

}  // namespace

bool dequantizes_activations(const Node& node) { return is_dequantize(node) || node.op.is<DynamicDequantize>(); }

bool dequantizes_constant(const Node& node) {
  return node.op.is<DequantizeLinear>() && is_8_bit_integer(node.input(0)->type.dtype) &&
         std::ranges::all_of(node.inputs, is_constant_or_absent);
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

bool holds_recurrent_bytes(const Value* value) {
  return value->producer != nullptr && dequantizes_constant(*value->producer) &&
         obstacle_to_int8(*value->producer, 1, value->type.shape.back().value()).empty();
}

Tensor as_bytes(const Tensor& bytes, DType dtype) {
  if (bytes.dtype() == dtype) return bytes;
  const Tensor moved(dtype, bytes.shape());
  std::transform(bytes.data(), bytes.data() + bytes.size(), moved.data(),
                 [](std::byte level) { return level ^ std::byte{0x80}; });
  return moved;
}

Tensor unsigned_zero_points(const Node& dequantize) {
  const Value* given = dequantize.input(2);
  return as_bytes(given ? given->constant : Tensor::zeros(dequantize.input(0)->type.dtype, {}), DType::u8);
}

std::vector<Quantization> meanings_of(const Node& dequantize) {
  const std::vector<int32_t> zero_points = unsigned_zero_points(dequantize).to_vector<int32_t>();
  std::vector<Quantization> meanings;
  for (const float scale : dequantize.input(1)->constant.elements<float>())
    meanings.push_back({scale, zero_points[meanings.size() % zero_points.size()]});
  return meanings;
}

std::string obstacle_to_int8(const Node& dequantize, int64_t output_axis, int64_t depth) {
  const auto is_symmetric = [](Quantization meaning) { return meaning.zero_point == 128; };
  if (!dequantizes_constant(dequantize) || !std::ranges::all_of(meanings_of(dequantize), is_symmetric))
    return "its weights have a zero point";
  if (!scales_run_along(dequantize, output_axis)) return "its weights' scales do not run along the output channels";
  if (depth > Target::max_int8_depth) return std::format("a sum of {} products could overflow 32 bits", depth);
  return {};
}

}  // namespace qfuse::passes
