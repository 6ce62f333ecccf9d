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
  if (dtype == DType::f64) return is_among(op_type, {"GRU", "LSTM", "MaxRoiPool", "RNN", "Resize", "RoiAlign"});
  const bool passes_values_on = op_type.find("Sequence") != std::string_view::npos && op_type != "ReverseSequence";
  return is_16_bit_float(dtype) && !passes_values_on &&
         !is_among(op_type, {"BitCast", "If", "Loop", "Optional", "OptionalGetElement", "Scan"});
}

/// The type that ONNX gives to the node's outputs of floats.
DType float_output_type(const NodeDraft& node) {
  for (const auto& [name, value] : node.attributes)
    if (const auto* code = std::get_if<int64_t>(&value); code && *code != 0)
      if (is_among(name, {"to", "dtype", "output_dtype", "output_datatype"})) return ops::dtype_from_onnx(*code);
  const bool follows_last = is_among(node.op_type, {"OneHot", "RMSNormalization"});
  DType dtype = DType::f32;
  for (const Value* input : node.inputs) {
    if (!input || !is_float(input->type.dtype)) continue;
    dtype = input->type.dtype;
    if (!follows_last) break;
  }
  return dtype;
}

/// Respells casts before their inputs are widened. One to the input's own type must not round.
void simplify_cast(NodeDraft& node) {
  if (node.op_type == "CastLike") {
    require(node.inputs.size() == 2 && node.inputs[0], "it takes 2 inputs");
    node.op_type = "Cast";
    node.attributes.push_back({"to", ops::onnx_code(node.inputs[1]->type.dtype)});
    node.inputs.pop_back();
  }
  if (node.op_type != "Cast" || node.inputs.empty() || !is_16_bit_float(node.inputs[0]->type.dtype)) return;
  if (float_output_type(node) != node.inputs[0]->type.dtype) return;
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
  const auto in_node = [&, op_type = node.op_type](const auto& work) {
    return in_context([&] { return std::format("node '{}' ({})", node.name, op_type); }, work);
  };
  Expansion g(node, opset);
  DType rounded = DType::f32;
  Terms outputs = in_node([&] {
    simplify_cast(node);
    if (const DType dtype = float_output_type(node); goes_through_float32(node.op_type, dtype)) rounded = dtype;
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
    const bool is_statistic = node.op_type == "LayerNormalization" && index > 0;
    Value*& value = values.emplace_back(output.value);
    if (!g.wants_output(index) || !output) continue;
    // The reader names each output, so an expansion cannot hand back a value that has a name.
    if (!value->name.empty()) value = g("Identity", {output}).value;
    if (rounded == DType::f32 || output.type().dtype != DType::f32 || is_statistic) continue;
    Value* twin = value;
    twin->name = node.outputs[index];
    value = Term{&g, twin}.cast(rounded).value;
    twins_[value] = twin;
  }
  return values;
}

void Translator::finish(Graph& graph) const {
  if (!twins_.empty()) graph.remove_unused();
}

}  // namespace qfuse::onnx
