#include "formats/onnx/subgraph_inputs.hpp"

#include <unordered_set>

#include "graph/copying.hpp"
#include "ops/control.hpp"
#include "ops/registry.hpp"

namespace qfuse::onnx {
namespace {

std::optional<Dims> declared_shape(const onnx_ValueInfoProto* value) {
  const onnx_TypeProto* type = onnx_ValueInfoProto_type(value);
  const onnx_TypeProto_Tensor* tensor = type ? onnx_TypeProto_tensor_type(type) : nullptr;
  const onnx_TensorShapeProto* shape = tensor ? onnx_TypeProto_Tensor_shape(tensor) : nullptr;
  if (!shape) return std::nullopt;
  Dims sizes;
  for (const auto* dimension : items(onnx_TensorShapeProto_dim, shape)) {
    const int64_t size = onnx_TensorShapeProto_Dimension_dim_value(dimension);
    sizes.push_back(size > 0 ? Dim(size) : Dim::unknown());
  }
  return sizes;
}

/// A scalar, unless the body wants a list of one.
Type single(DType dtype, const onnx_ValueInfoProto* input) {
  return {dtype, declared_shape(input).value_or(Dims{}).empty() ? Dims{} : Dims{1}};
}

}  // namespace

void assume_the_most(Assumed most, const std::function<bool(Assumed)>& read) {
  std::optional<std::string> refusal;
  for (const Assumed assumed : {Assumed::sizes, Assumed::ranks, Assumed::nothing}) {
    try {
      if (assumed >= most && read(assumed)) return;
    } catch (const Error& error) {
      if (!refusal) refusal = error.what();
    }
  }
  fail("{}", refusal.value_or("its types change from trip to trip"));
}

std::vector<const onnx_ValueInfoProto*> inputs_of(const onnx_GraphProto* graph) {
  std::unordered_set<std::string_view> initializers;
  for (const auto* tensor : items(onnx_GraphProto_initializer, graph))
    initializers.insert(text(onnx_TensorProto_name(tensor)));
  std::vector<const onnx_ValueInfoProto*> inputs;
  for (const auto* input : items(onnx_GraphProto_input, graph))
    if (!initializers.contains(text(onnx_ValueInfoProto_name(input)))) inputs.push_back(input);
  return inputs;
}

std::vector<Type> own_input_types(const NodeDraft& node, const onnx_GraphProto* graph, Assumed assumed) {
  const std::vector<const onnx_ValueInfoProto*> declared = inputs_of(graph);
  const Op op = ops::make_op(node.op_type, node.attributes);
  const size_t count = op.is<ops::If>() ? 0 : node.inputs.size();
  require(declared.size() == count, "it must be a graph with {} inputs, not {}", count, declared.size());
  std::vector<Type> types;
  if (op.is<ops::Loop>()) types = {single(DType::i64, declared[0]), single(DType::boolean, declared[1])};
  for (size_t index = types.size(); index < count; ++index) {
    require(node.inputs[index] != nullptr, "input {} is missing", index);
    Type type = node.inputs[index]->type;
    const auto* scan = op.as<ops::Scan>();
    const auto from_end = static_cast<int64_t>(count - index);
    const bool is_scanned = scan && from_end <= scan->num_scan_inputs;
    if (is_scanned)
      type = ops::slice_type(type, ops::Scan::entry(scan->scan_input_axes, scan->num_scan_inputs - from_end));
    // Two sizes that are equal at first need not stay so.
    for (Dim& size : type.shape)
      if (!is_scanned && (assumed != Assumed::sizes || !size.is_constant())) size = Dim::unknown();
    types.push_back(assumed == Assumed::nothing || type.is_sequence ? without_rank(type) : type);
  }
  return types;
}

bool holds_on_every_trip(const NodeDraft& node, const std::vector<Value*>& inputs) {
  const Op op = ops::make_op(node.op_type, node.attributes);
  if (op.is<ops::If>()) return true;
  const Graph& body = *ops::graphs_of(op).at(0);
  const auto holds = [](const Value* assumed, const Fact& settled) {
    const auto allows = [](const Dim& size, const Dim& actual) { return !size.is_constant() || size == actual; };
    return !assumed->type.has_rank ||
           (settled.type.has_rank && std::ranges::equal(assumed->type.shape, settled.type.shape, allows));
  };
  return std::ranges::equal(body.inputs(), ops::inner_inputs(op, Operands({inputs.begin(), inputs.end()})), holds);
}

bool is_never_taken(const NodeDraft& node, std::string_view branch) {
  if (node.op_type != "If" || node.inputs.empty() || !node.inputs[0]) return false;
  return ops::known_condition(*node.inputs[0]) == (branch == "else_branch");
}

std::optional<Dims> declared_shape(const onnx_GraphProto* graph, std::string_view output) {
  for (const auto* value : items(onnx_GraphProto_output, graph))
    if (text(onnx_ValueInfoProto_name(value)) == output) return declared_shape(value);
  return std::nullopt;
}

}  // namespace qfuse::onnx
