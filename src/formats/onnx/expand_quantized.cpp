#include "formats/onnx/expansion.hpp"
#include "ops/quantization.hpp"
#include "ops/recurrent.hpp"
#include "ops/registry.hpp"

// The operators that take bytes with their scales, ONNX's and ONNX Runtime's. Each is a float operator between
// DequantizeLinear and QuantizeLinear, and is read as that, so the passes know one spelling.
namespace qfuse::onnx {
namespace {

/// A list of scales and zero points runs along `axis`.
Term real(Expansion& g, int64_t bytes, int64_t scale, int64_t zero_point, int64_t axis) {
  return g("DequantizeLinear", {g.input(bytes), g.input(scale), g.optional_input(zero_point)}, {{"axis", axis}});
}

/// For an input that its scale and its zero point follow.
Term real(Expansion& g, int64_t bytes, int64_t axis = 1) { return real(g, bytes, bytes + 1, bytes + 2, axis); }

/// An optional int32 bias has the scale of the sums.
Term real_bias(Expansion& g, int64_t index) {
  const Term bias = g.optional_input(index);
  return bias ? g("DequantizeLinear", {bias, g.input(1) * g.input(4)}, {{"axis", -1}}) : bias;
}

Term rounded_to_its_range(Expansion& g) {
  return g("DequantizeLinear", g.add(ops::DynamicQuantizeLinear{}, {g.input(0)}));
}

/// Without a zero point behind its scale, the result has the type of the input `like`.
Terms quantized(Expansion& g, Term result, int64_t scale, int64_t like = 0) {
  const Term zero_point = g.optional_input(scale + 1);
  return {g("QuantizeLinear", {result, g.input(scale), zero_point ? zero_point : g.input(like).like(0)})};
}

/// The float operator, which takes the node's attributes.
Term compute(Expansion& g, std::string_view op_type, Terms inputs) {
  const int64_t rank = inputs[0].rank();
  if (g.integer("channels_last", 0) == 0 || rank < 3) return g(op_type, inputs, g.remaining_attributes());
  Shape channels_first = row_major(rank);
  std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
  inputs[0] = inputs[0].transpose(channels_first);
  return g(op_type, inputs, g.remaining_attributes()).transpose(channels_last(rank));
}

Terms unary(Expansion& g, std::string_view op_type) { return quantized(g, compute(g, op_type, {real(g, 0)}), 3); }

Terms binary(Expansion& g, std::string_view op_type) {
  return quantized(g, g(op_type, {real(g, 0, -2), real(g, 3, -1)}), 6);
}

Terms conv(Expansion& g) { return quantized(g, compute(g, "Conv", {real(g, 0), real(g, 3, 0), real_bias(g, 8)}), 6); }

Terms gemm(Expansion& g) {
  const float alpha = g.real("alpha", 1);
  const int64_t transposed = g.integer("transB", 0);
  const Term result =
      g("Gemm", {real(g, 0), real(g, 3, transposed != 0 ? 0 : 1), real_bias(g, 6)},
        {{"alpha", alpha}, {"beta", alpha}, {"transA", g.integer("transA", 0)}, {"transB", transposed}});
  return g.optional_input(7) ? quantized(g, result, 7) : Terms{result};
}

Terms softmax(Expansion& g) {
  const Term x = real(g, 0);
  const int64_t axis = g.integer("axis", -1);
  if (g.integer("opset", ops::opset) >= 13) return quantized(g, g("Softmax", {x}, {{"axis", axis}}), 3);
  return quantized(g, g("Softmax", {g("Flatten", {x}, {{"axis", axis}})}).reshape({x.shape()}), 3);
}

Terms concat(Expansion& g) {
  Terms parts{real(g, 2)};
  for (int64_t index = 5; index < g.input_count(); index += 3) parts.push_back(real(g, index));
  return quantized(g, g("Concat", parts, g.remaining_attributes()), 0, 2);
}

Terms where(Expansion& g) { return quantized(g, g("Where", {g.input(0), real(g, 1), real(g, 4)}), 7, 1); }

Terms float_product(Expansion& g, Term a, Term b, int64_t bias) {
  const Term product = g("MatMul", {a, b});
  return {g.optional_input(bias) ? product + g.input(bias) : product};
}

/// Its weights are transposed, and have a scale for each direction, or for each direction and gate. The hidden state is
/// not rounded to bytes, as ONNX Runtime's is.
Terms dynamic_lstm(Expansion& g) {
  const auto weights = [&](int64_t index, int64_t scale) {
    const Term bytes = g.input(index, 3).transpose({0, 2, 1});
    const Dims& shape = bytes.type().shape;
    require(all_constant(shape), "its weights must have fixed sizes");
    const bool has_blocks = shape[0] != 1 && g.input(scale).rank() == 2;
    const auto spread = [&](Term each) { return has_blocks ? each.unsqueeze({2}) : each.reshape({g.list(-1)}); };
    const int64_t axis = has_blocks ? 2 : shape[0] == 1 ? 1 : 0;
    return g("DequantizeLinear", {bytes, spread(g.input(scale)), spread(g.input(scale + 1))},
             {{"axis", axis}, {"block_size", has_blocks ? shape[2].value() : 0}});
  };
  Terms inputs{rounded_to_its_range(g), weights(1, 8), weights(2, 10)};
  for (int64_t index = ops::Recurrent::biases; index <= ops::Recurrent::peepholes; ++index)
    inputs.push_back(g.optional_input(index));
  return g.add(ops::make_op("LSTM", g.remaining_attributes()), inputs);
}

constexpr auto expanders = std::to_array<Expander>({
    {"DynamicQuantizeLSTM", dynamic_lstm},
    {"DynamicQuantizeMatMul",
     [](Expansion& g) { return float_product(g, rounded_to_its_range(g), real(g, 1, -1), 4); }},
    {"MatMulIntegerToFloat",
     [](Expansion& g) { return float_product(g, real(g, 0, 2, 4, -2), real(g, 1, 3, 5, -1), 6); }},
    {"QGemm", gemm},
    {"QLinearAdd", [](Expansion& g) { return binary(g, "Add"); }},
    {"QLinearAveragePool", [](Expansion& g) { return unary(g, "AveragePool"); }},
    {"QLinearConcat", concat},
    {"QLinearConv", conv},
    {"QLinearGlobalAveragePool", [](Expansion& g) { return unary(g, "GlobalAveragePool"); }},
    {"QLinearLeakyRelu", [](Expansion& g) { return unary(g, "LeakyRelu"); }},
    {"QLinearMatMul", [](Expansion& g) { return binary(g, "MatMul"); }},
    {"QLinearMul", [](Expansion& g) { return binary(g, "Mul"); }},
    {"QLinearSigmoid", [](Expansion& g) { return unary(g, "Sigmoid"); }},
    {"QLinearSoftmax", softmax},
    {"QLinearWhere", where},
});

}  // namespace

std::span<const Expander> quantized_expanders() { return expanders; }

bool is_microsoft_operator(std::string_view op_type) {
  return op_type == ops::QuantizeLinear::name || op_type == ops::DequantizeLinear::name ||
         std::ranges::count(expanders, op_type, &Expander::op_type) > 0;
}

}  // namespace qfuse::onnx
