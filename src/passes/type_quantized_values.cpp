#include <cmath>

#include "ops/internal.hpp"
#include "ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/quantized.hpp"
#include "passes/bytes.hpp"
#include "passes/meanings.hpp"
#include "passes/passes.hpp"
#include "passes/vocabulary.hpp"

namespace qfuse::passes {
namespace {

using namespace ops;

/// The constant parameters of a Q or a DQ of a whole tensor, as those of unsigned bytes.
std::optional<Quantization> parameters_of(const Node& node, DType stored) {
  const std::optional<float> scale = scalar_of(node.input(1));
  const std::optional<float> zero_point = node.input(2) ? scalar_of(node.input(2)) : 0;
  if (!is_8_bit_integer(stored) || !scale || !zero_point || !std::isnormal(*scale) || *scale < 0) return std::nullopt;
  return Quantization{*scale, static_cast<int32_t>(*zero_point) + (stored == DType::i8 ? 128 : 0)};
}

Value* quantize(Match& m) {
  const DType stored = m.root().output()->type.dtype;
  const std::optional<Quantization> parameters = parameters_of(m.root(), stored);
  if (!parameters) return nullptr;
  // Some tools give each reader of a value a pair of its own.
  for (const Node* reader : m[x]->readers)
    if (is_quantize(*reader) && reader->output()->type.quantization == parameters)
      return m.emit(Relabel{stored}, {reader->output()});
  Value* quantized = m.emit(Pointwise{.epilogue = {.dtype = DType::u8, .output = *parameters}}, {m[x]});
  quantized->name = m.root().output()->name;
  return m.emit(Relabel{stored}, {quantized});
}

Value* dequantize(Match& m) {
  const std::optional<Quantization> parameters = parameters_of(m.root(), m[x]->type.dtype);
  if (!parameters || m[x]->constant) return nullptr;
  const Node* raw = m[x]->producer;
  const bool is_pair = raw != nullptr && raw->op.is<Relabel>() && raw->input(0)->type.quantization == parameters;
  return m.emit(Pointwise{}, {is_pair ? raw->input(0) : m.emit(Relabel{DType::u8, parameters}, {m[x]})});
}

/// A scale or a zero point that is no constant stays a value, which the kernels read in each run.
Value* dequantize_dynamically(Match& m) {
  Value* scale = m.root().input(1);
  Value* zero_point = m.root().input(2);
  if (!is_8_bit_integer(m[x]->type.dtype) || m[x]->constant || product(scale->type.shape) != 1 ||
      (scale->constant && is_constant_or_absent(zero_point)))
    return nullptr;
  return m.emit(DynamicDequantize{}, {unsigned_bytes(m, m[x]), scale, unsigned_zero_point(m, m[x], zero_point)});
}

/// op(dequantize(x)) = dequantize(op(x))
Value* sink_dequantize(Match& m) {
  Value* moved = m.emit(m.root().op, inputs_with(m.root(), m[x]));
  merge_names(moved->producer->fusions, {std::string(fusion::int8_reshape)});
  return m.emit(m.node(inner), DynamicDequantize{}, inputs_with(m.node(inner), moved));
}

/// gather(dequantize(table)) = dequantize(gather(table))
Value* gather_bytes(Match& m) {
  if (!looks_up_bytes(m.root())) return nullptr;
  Embedding embedding{meanings_of(m.node(inner))};
  if (embedding.meanings.size() == 1) embedding.output = embedding.meanings[0];
  Value* rows = m.emit(embedding, {unsigned_bytes(m, m[x]), m[y]});
  return rows->type.quantization ? m.emit(m.node(inner), Pointwise{}, {rows}) : rows;
}

/// Whether a Q or a DQ has a constant scale for each channel, and one zero point for all.
bool scales_channels(const Node& node, int64_t axis, int64_t block_size) {
  const Value* zero_points = node.input(2);
  if (!node.input(1)->constant || node.input(1)->constant.size() < 2 || !zero_points || !zero_points->constant ||
      !is_8_bit_integer(zero_points->type.dtype) || block_size != 0 ||
      normalize_axis(axis, node.input(0)->type.rank()) != 1)
    return false;
  const auto [lowest, highest] = std::ranges::minmax(zero_points->constant.to_vector<int32_t>());
  return lowest == highest && std::ranges::all_of(node.input(1)->constant.elements<float>(),
                                                  [](float scale) { return std::isnormal(1 / scale); });
}

/// Each output of a depthwise convolution sums one channel, so that channel's scale can wait until after the sum.
Value* scale_channels_outside(Match& m) {
  const Node& quantize = m.node(y);
  const Node& dequantize = m.node(inner);
  const auto& down = op_of<QuantizeLinear>(quantize);
  const auto& up = op_of<DequantizeLinear>(dequantize);
  const std::optional<LinearMap> map = as_linear_map(m.root());
  if (!map || m[weights]->type.shape[1] != 1 || !scales_channels(quantize, down.axis, down.block_size) ||
      !scales_channels(dequantize, up.axis, up.block_size))
    return nullptr;
  const std::vector<Quantization> meanings = meanings_of(dequantize);
  if (quantize.input(2)->constant.data()[0] != dequantize.input(2)->constant.data()[0]) return nullptr;
  Pointwise to_levels{"Div", {.stages = {{Stage::Kind::slope}}, .slopes = {{}}}, 1};
  for (const float scale : quantize.input(1)->constant.elements<float>())
    to_levels.epilogue.slopes[0].push_back(1 / scale);
  Pointwise rescale{"Mul", {.bias = map->bias}, 1};
  for (size_t filter = 0; filter < map->bias.size(); ++filter)
    rescale.epilogue.scale.push_back(meanings[filter * meanings.size() / map->bias.size()].scale);
  Value* bytes = m.emit(quantize, Pointwise{.epilogue = {.dtype = DType::u8, .output = {1, meanings[0].zero_point}}},
                        {m.emit(quantize, to_levels, {m[x]})});
  return m.emit(rescale, {m.emit(m.root().op, {m.emit(dequantize, Pointwise{}, {bytes}), m[weights]})});
}

bool makes_raw_bytes(const Node& node) { return node.op.is<Relabel>() && !node.output()->type.quantization; }

/// Some files move or pool the raw bytes between a Q and its DQ. Doing that first brings the pair together.
Value* sink_relabel(Match& m) {
  return m.emit(m.node(inner), m.node(inner).op, {m.emit(m.root().op, inputs_with(m.root(), m[x]))});
}

}  // namespace

void type_quantized_values(Rewriter& rewriter) {
  const auto raw_bytes = [] { return node(makes_raw_bytes, x).as(inner).shared(); };
  static const Rule rules[] = {
      {{}, op<QuantizeLinear>(x), quantize},
      {{}, node(is_view, raw_bytes()), sink_relabel},
      {{}, node(is_max_pool, raw_bytes()), sink_relabel},
      {{}, node(is_nearest_resize, raw_bytes()), sink_relabel},
      {{}, op<DequantizeLinear>(x), dequantize},
      {{}, op<DequantizeLinear>(x), dequantize_dynamically},
      {fusion::int8_reshape, node(is_view, op<DynamicDequantize>(x).as(inner).shared()), sink_dequantize},
      {{},
       op<Conv>(op<DequantizeLinear>(op<QuantizeLinear>(x).as(y).shared()).as(inner).shared(),
                node(dequantizes_constant).as(weights).shared()),
       scale_channels_outside},
      {{}, op<Gather>(op<DequantizeLinear>(x).as(inner).shared(), y), gather_bytes},
  };
  rewriter.apply(rules);
}

}  // namespace qfuse::passes
