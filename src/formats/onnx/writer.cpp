#include <upb/mem/arena.hpp>

#include "formats/onnx/onnx.hpp"
#include "formats/onnx/proto.hpp"
#include "formats/onnx/unique_names.hpp"
#include "ops/element_type.hpp"
#include "ops/later_opsets.hpp"
#include "ops/pool.hpp"
#include "ops/registry.hpp"
#include "ops/shape.hpp"

namespace qfuse {
namespace onnx {
namespace {

constexpr int64_t ir_version = 10;  // The one that came with the IR's opset.

/// upb answers with null or false when memory runs out.
template <class Result>
Result made(Result result) {
  require(static_cast<bool>(result), "out of memory while writing the model");
  return result;
}

/// Whether rounding up can give a window that starts in the trailing pad. Engines drop that window, but ONNX's shape
/// inference counts it until opset 22, and its checker then rejects the true sizes.
template <class Pool>
bool may_drop_a_window(const Pool* pool) {
  if (!pool || !pool->ceil_mode) return false;
  const ops::Window& window = pool->window;
  const Shape& kernel = *window.kernel_shape;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t pad = window.pads ? (*window.pads)[kernel.size() + axis] : 0;
    if (pad + (window.strides ? (*window.strides)[axis] : 1) > kernel[axis]) return true;
  }
  return false;
}

/// The name in the file of each value of a graph, by id.
using ValueNames = std::vector<std::string>;

class ModelWriter {
 public:
  OnnxFiles write(const Graph& graph, std::string_view location, bool external_data) {
    onnx_ModelProto* model = made(onnx_ModelProto_new(arena()));
    onnx_ModelProto_set_ir_version(model, ir_version);
    onnx_ModelProto_set_producer_name(model, keep("qfuse"));
    onnx_ModelProto_set_producer_version(model, keep(QFUSE_VERSION));
    onnx_OperatorSetIdProto* opset = made(onnx_ModelProto_add_opset_import(model, arena()));
    onnx_OperatorSetIdProto_set_domain(opset, keep(""));
    for (const auto& [key, value] : graph.metadata)
      set_entry(onnx_ModelProto_add_metadata_props(model, arena()), key, value);
    write_main_graph(graph, made(onnx_ModelProto_mutable_graph(model, arena())));
    onnx_OperatorSetIdProto_set_version(opset, opset_);
    constexpr int64_t room_for_nodes = 64 << 20;
    std::vector<Tensor> data;
    if (external_data || tensor_bytes_ > largest_model - room_for_nodes) data = move_out_weights(location);
    size_t size = 0;
    const char* bytes = made(onnx_ModelProto_serialize(model, arena(), &size));
    require(size <= largest_model, "the graph takes {} bytes without its weights, and ONNX allows 2 GB", size);
    return {{bytes, size}, std::move(data)};
  }

 private:
  /// Returns the pieces of the data file. Small tensors stay, because tools infer shapes from them.
  std::vector<Tensor> move_out_weights(std::string_view location) const {
    constexpr int64_t smallest = 1024;
    constexpr int64_t page = 4096;  // So that other engines can map a tensor where it lies.
    std::vector<Tensor> pieces;
    int64_t offset = 0;
    for (const auto& [proto, tensor] : tensors_) {
      if (tensor.byte_size() < smallest) continue;
      const Tensor& padding = pieces.emplace_back(Tensor::zeros(DType::u8, {(page - offset % page) % page}));
      offset += padding.size();
      onnx_TensorProto_clear_raw_data(proto);
      onnx_TensorProto_set_data_location(proto, onnx_TensorProto_EXTERNAL);
      set_entry(onnx_TensorProto_add_external_data(proto, arena()), "location", location);
      set_entry(onnx_TensorProto_add_external_data(proto, arena()), "offset", std::to_string(offset));
      set_entry(onnx_TensorProto_add_external_data(proto, arena()), "length", std::to_string(tensor.byte_size()));
      offset += pieces.emplace_back(tensor).byte_size();
    }
    return pieces;
  }

  void set_entry(onnx_StringStringEntryProto* entry, std::string_view key, std::string_view value) const {
    onnx_StringStringEntryProto_set_key(made(entry), keep(key));
    onnx_StringStringEntryProto_set_value(entry, keep(value));
  }

  upb_Arena* arena() const { return arena_.ptr(); }

  upb_StringView keep(std::string_view string) const {
    auto* copy = static_cast<char*>(made(upb_Arena_Malloc(arena(), string.size() + 1)));
    std::ranges::copy(string, copy);
    return upb_StringView_FromDataAndSize(copy, string.size());
  }

  void reserve_names(const Graph& graph) {
    for (int64_t id = 0; id < graph.value_count(); ++id) value_names_.reserve(graph.value(id)->name);
    for (const Graph::Output& output : graph.outputs()) value_names_.reserve(output.name);
    for (const Node& node : graph.nodes()) node_names_.reserve(node.name);
  }

  /// Callers know the inputs and outputs by name, so those names come first and never change.
  void write_main_graph(const Graph& graph, onnx_GraphProto* proto) {
    reserve_names(graph);
    std::map<std::string, const Value*> interface;
    const auto claim = [&](const std::string& name, const Value* value) {
      if (name.empty()) return value_names_.take(name);
      const auto [entry, is_new] = interface.emplace(name, value);
      require(entry->second == value, "two of the inputs and outputs are named '{}'", name);
      return is_new ? value_names_.take(name) : name;
    };
    ValueNames names(graph.value_count());
    for (const Value* input : graph.inputs()) {
      names[input->id] = claim(input->name, input);
      write_value_info(names[input->id], input->type, made(onnx_GraphProto_add_input(proto, arena())));
    }
    std::vector<std::string> output_names;
    for (const Graph::Output& output : graph.outputs()) output_names.push_back(claim(output.name, output.value));
    write_body(graph, std::move(names), output_names, proto);
  }

  /// In a file, a subgraph has no inputs for what it captures, and uses the outer names.
  void write_subgraph(const Graph& graph, std::span<const std::string> node_inputs, onnx_GraphProto* proto) {
    reserve_names(graph);
    ValueNames names(graph.value_count());
    const std::span<const std::string> outer = node_inputs.last(graph.inputs().size());
    for (size_t i = 0; i < outer.size(); ++i) {
      const Value* input = graph.inputs()[i];
      names[input->id] = i < graph.own_inputs ? value_names_.take(input->name, "input") : outer[i];
      if (i < graph.own_inputs)
        write_value_info(names[input->id], input->type, made(onnx_GraphProto_add_input(proto, arena())));
    }
    std::vector<std::string> output_names;
    for (const Graph::Output& output : graph.outputs()) output_names.push_back(value_names_.take(output.name));
    write_body(graph, std::move(names), output_names, proto);
  }

  void write_body(const Graph& graph, ValueNames names, const std::vector<std::string>& output_names,
                  onnx_GraphProto* proto) {
    onnx_GraphProto_set_name(proto, keep(graph.name.empty() ? "graph" : graph.name));
    for (size_t i = 0; i < output_names.size(); ++i) {
      const Value* value = graph.outputs()[i].value;
      if (value->producer && names[value->id].empty()) names[value->id] = output_names[i];
    }
    const auto name_of = [&](const Value* value) -> std::string {
      if (!value) return {};
      std::string& name = names[value->id];
      if (!name.empty()) return name;
      name = value_names_.take(value->name, value->producer ? value->producer->name + "_output" : "constant");
      if (!value->producer) write_tensor(name, value->constant, made(onnx_GraphProto_add_initializer(proto, arena())));
      return name;
    };
    const auto names_of = [&](const std::vector<Value*>& values) {
      std::vector<std::string> list;
      std::ranges::transform(values, std::back_inserter(list), name_of);
      return list;
    };
    for (const Node& node : graph.nodes()) {
      require(ops::is_registered(node.op), "{} is not one of ONNX's operators, so it cannot be written", node);
      opset_ = std::max(opset_, ops::opset_needed(node));
      const Op op = node.op.revealed();
      if (may_drop_a_window(op.as<ops::MaxPool>()) || may_drop_a_window(op.as<ops::AveragePool>()) ||
          may_drop_a_window(op.as<ops::LpPool>()))
        declares_fixed_sizes_ = false;
      const std::vector<std::string> inputs = names_of(node.inputs);
      write_node(node.op, node.name, inputs, names_of(node.outputs), proto);
    }

    // An output that goes by another name, as an input, a constant or an earlier output, needs a node to rename it.
    std::unordered_set<std::string_view> written;
    for (size_t i = 0; const std::string& name : output_names) {
      const Graph::Output& output = graph.outputs()[i++];
      const Value* value = output.value;
      if (written.insert(name).second && name_of(value) != name)
        write_node(ops::Identity{}, {}, {name_of(value)}, {name}, proto);
      write_value_info(name, output.type(), made(onnx_GraphProto_add_output(proto, arena())));
    }
  }

  void write_node(const Op& op, const std::string& name, const std::vector<std::string>& inputs,
                  const std::vector<std::string>& outputs, onnx_GraphProto* graph) {
    onnx_NodeProto* proto = made(onnx_GraphProto_add_node(graph, arena()));
    onnx_NodeProto_set_op_type(proto, keep(op.name()));
    onnx_NodeProto_set_name(proto, keep(node_names_.take(name, std::string(op.name()))));
    size_t own_inputs = inputs.size();
    for (const Attribute& attribute : op.attributes()) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value))
        own_inputs = inputs.size() - (*subgraph)->inputs().size() + (*subgraph)->own_inputs;
      write_attribute(attribute, inputs, made(onnx_NodeProto_add_attribute(proto, arena())));
    }
    for (size_t i = 0; i < own_inputs; ++i) made(onnx_NodeProto_add_input(proto, keep(inputs[i]), arena()));
    for (const std::string& output : outputs) made(onnx_NodeProto_add_output(proto, keep(output), arena()));
  }

  void write_attribute(const Attribute& attribute, std::span<const std::string> node_inputs,
                       onnx_AttributeProto* proto) {
    const auto write_value = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, int64_t>) {
        onnx_AttributeProto_set_i(proto, value);
        return onnx_AttributeProto_INT;
      } else if constexpr (std::is_same_v<T, float>) {
        onnx_AttributeProto_set_f(proto, value);
        return onnx_AttributeProto_FLOAT;
      } else if constexpr (std::is_same_v<T, std::string>) {
        onnx_AttributeProto_set_s(proto, keep(value));
        return onnx_AttributeProto_STRING;
      } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
        for (const int64_t element : value) made(onnx_AttributeProto_add_ints(proto, element, arena()));
        return onnx_AttributeProto_INTS;
      } else if constexpr (std::is_same_v<T, std::vector<float>>) {
        for (const float element : value) made(onnx_AttributeProto_add_floats(proto, element, arena()));
        return onnx_AttributeProto_FLOATS;
      } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
        for (const std::string& element : value) made(onnx_AttributeProto_add_strings(proto, keep(element), arena()));
        return onnx_AttributeProto_STRINGS;
      } else if constexpr (std::is_same_v<T, Tensor>) {
        write_tensor(attribute.name, value, made(onnx_AttributeProto_mutable_t(proto, arena())));
        return onnx_AttributeProto_TENSOR;
      } else {
        write_subgraph(*value, node_inputs, made(onnx_AttributeProto_mutable_g(proto, arena())));
        return onnx_AttributeProto_GRAPH;
      }
    };
    onnx_AttributeProto_set_name(proto, keep(attribute.name));
    onnx_AttributeProto_set_type(proto, std::visit(write_value, attribute.value));
  }

  /// Points at the elements, which the graph keeps alive until the model is serialized.
  void write_tensor(std::string_view name, const Tensor& tensor, onnx_TensorProto* proto) {
    require(static_cast<bool>(tensor), "the value '{}' is never made", name);
    onnx_TensorProto_set_name(proto, keep(name));
    onnx_TensorProto_set_data_type(proto, static_cast<int32_t>(ops::onnx_code(tensor.dtype())));
    for (const int64_t size : tensor.shape()) made(onnx_TensorProto_add_dims(proto, size, arena()));
    onnx_TensorProto_set_raw_data(
        proto, upb_StringView_FromDataAndSize(reinterpret_cast<const char*>(tensor.data()), tensor.byte_size()));
    tensors_.emplace_back(proto, tensor);
    tensor_bytes_ += tensor.byte_size();
  }

  void write_value_info(std::string_view name, const Type& type, onnx_ValueInfoProto* proto) const {
    onnx_ValueInfoProto_set_name(proto, keep(name));
    onnx_TypeProto* kind = made(onnx_ValueInfoProto_mutable_type(proto, arena()));
    if (type.is_sequence)
      kind = made(onnx_TypeProto_Sequence_mutable_elem_type(made(onnx_TypeProto_mutable_sequence_type(kind, arena())),
                                                            arena()));
    onnx_TypeProto_Tensor* tensor = made(onnx_TypeProto_mutable_tensor_type(kind, arena()));
    onnx_TypeProto_Tensor_set_elem_type(tensor, static_cast<int32_t>(ops::onnx_code(type.dtype)));
    if (!type.has_rank) return;
    onnx_TensorShapeProto* shape = made(onnx_TypeProto_Tensor_mutable_shape(tensor, arena()));
    for (const Dim& size : type.shape) {
      onnx_TensorShapeProto_Dimension* dimension = made(onnx_TensorShapeProto_add_dim(shape, arena()));
      if (size.is_constant() && declares_fixed_sizes_)
        onnx_TensorShapeProto_Dimension_set_dim_value(dimension, size.value());
      else if (size.symbol() && !size.symbol()->name.empty())
        onnx_TensorShapeProto_Dimension_set_dim_param(dimension, keep(size.symbol()->name));
    }
  }

  upb::Arena arena_;
  // Shared with the subgraphs, which may not reuse an outer name.
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::vector<std::pair<onnx_TensorProto*, Tensor>> tensors_;
  int64_t tensor_bytes_ = 0;
  int64_t opset_ = ops::opset;
  bool declares_fixed_sizes_ = true;  // The inputs are written before anything can turn it off.
};

}  // namespace
}  // namespace onnx

OnnxFiles write_onnx(const Graph& graph, std::string_view location, bool external_data) {
  return onnx::ModelWriter().write(graph, location, external_data);
}

}  // namespace qfuse
