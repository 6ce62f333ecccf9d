#include "formats/onnx/translate.hpp"

#include "base/float16.hpp"
#include "ops/element_type.hpp"
#include "ops/registry.hpp"

namespace qfuse::onnx {
namespace {

bool is_among(std::string_view op_type, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, op_type) > 0;
}

/// Whether the operator is given float32 in place of this type.
bool goes_through_float32(std::string_view op_type, DType dtype) {
  if (dtype == DType::f64)
    return is_among(op_type, {"GRU", "LSTM", "LinearAttention", "MaxRoiPool", "RNN", "Resize", "RoiAlign", "Upsample"});
  const bool passes_values_on = op_type.find("Sequence") != std::string_view::npos && op_type != "ReverseSequence";
  return is_16_bit_float(dtype) && !passes_values_on &&
         !is_among(op_type, {"BitCast", "If", "Loop", "Optional", "OptionalGetElement", "Scan"});
}

/// The input whose type an output has, where that is not the first input of floats.
size_t typing_input(std::string_view op_type, size_t output) {
  if (is_among(op_type, {"RMSNormalization", "SimplifiedLayerNormalization"})) return 1;
  if (op_type == "OneHot" || (op_type == "Attention" && output == 2)) return 2;
  return output > 0 && is_among(op_type, {"BatchNormalization", "LinearAttention"}) ? 3 : 0;
}

/// The type that ONNX gives to an output, if that holds floats.
DType float_output_type(const NodeDraft& node, size_t output) {
  if (node.op_type == "LayerNormalization" && output > 0) return DType::f32;
  for (const auto& [name, value] : node.attributes)
    if (const auto* code = std::get_if<int64_t>(&value); code && *code != 0)
      if (is_among(name, {"to", "dtype", "output_dtype", "output_datatype"})) return ops::dtype_from_onnx(*code);
  const auto holds_floats = [](const Value* input) { return input && is_float(input->type.dtype); };
  const size_t index = typing_input(node.op_type, output);
  if (index < node.inputs.size() && holds_floats(node.inputs[index])) return node.inputs[index]->type.dtype;
  const auto first = std::ranges::find_if(node.inputs, holds_floats);
  return first == node.inputs.end() ? DType::f32 : (*first)->type.dtype;
}

/// Respells casts before their inputs are widened. One to the input's own type must not round.
void simplify_cast(NodeDraft& node) {
  if (node.inputs.empty() || !node.inputs[0]) return;
  if (node.op_type == "CastLike") {
    require(node.inputs.size() == 2, "it takes 2 inputs");
    node.op_type = "Cast";
    node.attributes.push_back({"to", ops::onnx_code(node.inputs[1]->type.dtype)});
    node.inputs.pop_back();
  }
  if (node.op_type != "Cast" || !is_16_bit_float(node.inputs[0]->type.dtype)) return;
  if (float_output_type(node, 0) != node.inputs[0]->type.dtype) return;
  node.op_type = "Identity";
  node.attributes.clear();
}

Terms expand(NodeDraft& node, Expansion& g) {
  adapt(node, g.opset());
  const Expander* expander = find_expander(node.op_type);
  Terms outputs = expander ? expander->expand(g) : Terms{};
  if (!outputs.empty() && !node.attributes.empty()) fail("it has no attribute {}", node.attributes[0].name);
  return outputs;
}

}  // namespace

Value* Translator::twin_of(Value* value, Expansion& g) {
  Value*& twin = twins_[value];
  if (twin) return twin;
  // Type inference reads small constants. Weights stay narrow until passes fold them, so a saved model is no larger.
  const bool is_small = value->constant && value->constant.size() <= longest_size_list;
  twin = is_small && is_16_bit_float(value->type.dtype) ? g.constant(widened(value->constant)).value
                                                        : Term{&g, value}.cast(DType::f32).value;
  twin->origins = value->origins;
  return twin;
}

std::vector<Value*> Translator::translate(NodeDraft& node, int64_t opset) {
  const std::string op_type = node.op_type;
  const auto in_node = [&](const auto& work) {
    return in_context([&] { return formatted("node '{}' ({})", node.name, op_type); }, work);
  };
  Expansion g(node, opset);
  std::vector<DType> declared;
  Terms outputs = in_node([&] {
    simplify_cast(node);
    for (size_t index = 0; index < node.outputs.size(); ++index) declared.push_back(float_output_type(node, index));
    for (Value*& input : node.inputs)
      if (input && !input->type.is_sequence && goes_through_float32(node.op_type, input->type.dtype))
        input = twin_of(input, g);
    return expand(node, g);
  });
  if (outputs.empty()) {
    Op op = in_node([&] { return ops::make_op(node.op_type, node.attributes); });
    Node& added = node.graph.add_node(std::move(op), std::move(node.inputs), node.name);
    added.origins = {node.name};
    for (Value* output : added.outputs) outputs.push_back({&g, output});
  }

  std::vector<Value*> values;
  for (const Term& output : outputs) {
    const size_t index = values.size();
    Value*& value = values.emplace_back(output.value);
    if (!g.wants_output(index) || !output) continue;
    // The reader names each output, so an expansion cannot hand back a value that has a name.
    if (!value->name.empty()) value = g("Identity", {output}).value;
    if (output.type().dtype != DType::f32 || !goes_through_float32(op_type, declared[index])) continue;
    Value* twin = value;
    twin->name = node.outputs[index];
    value = Term{&g, twin}.cast(declared[index]).value;
    twins_[value] = twin;
  }
  return values;
}

void Translator::finish(Graph& graph) const {
  if (!twins_.empty()) graph.remove_unused();
}

}  // namespace qfuse::onnx
