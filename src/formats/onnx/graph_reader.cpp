#include "formats/onnx/graph_reader.hpp"

#include <unordered_map>

#include "formats/onnx/dependencies.hpp"
#include "formats/onnx/functions.hpp"
#include "formats/onnx/known_sequences.hpp"
#include "formats/onnx/subgraph_inputs.hpp"
#include "formats/onnx/tensor_reader.hpp"
#include "formats/onnx/translate.hpp"
#include "formats/onnx/unique_names.hpp"
#include "graph/copying.hpp"
#include "ops/element_type.hpp"

namespace qfuse::onnx {
namespace {

/// Empty for the names that exporters give to any dynamic size.
std::string_view size_name(const onnx_TensorShapeProto_Dimension* dimension) {
  const std::string_view name = text(onnx_TensorShapeProto_Dimension_dim_param(dimension));
  return name == "?" || name == "None" || name == "-1" ? "" : name;
}

Tensor constant_of(NodeDraft& node) {
  require(node.attributes.size() == 1, "it must have one attribute, not {}", node.attributes.size());
  if (const auto tensor = node.take<Tensor>("value")) return *tensor;
  if (const auto number = node.take<float>("value_float")) return Tensor::scalar(*number);
  if (const auto number = node.take<int64_t>("value_int")) return Tensor::scalar(*number);
  if (const auto list = node.take<std::vector<float>>("value_floats")) return Tensor::vector(*list);
  if (const auto list = node.take<std::vector<int64_t>>("value_ints")) return Tensor::vector(*list);
  fail("the attribute {} is not supported", node.attributes[0].name);
}

/// Inference goes through a loop's body a few times, and so takes time that is exponential in this.
constexpr int max_loop_depth = 6;

using Captures = std::vector<std::pair<std::string_view, Value*>>;

class GraphReader {
 public:
  GraphReader(const onnx_GraphProto* proto, int64_t opset) : proto_(proto), opset_(opset) {
    graph_.name = text(onnx_GraphProto_name(proto));
    require(items(onnx_GraphProto_sparse_initializer, proto).empty(), "sparse initializers are not supported");
    for (const auto* tensor : items(onnx_GraphProto_initializer, proto))
      define(text(onnx_TensorProto_name(tensor)), {.initializer = tensor});
  }

  void add_declared_inputs(const Selection& part) {
    for (const auto* input : part.inputs) {
      const std::string_view name = text(onnx_ValueInfoProto_name(input));
      if (const auto known = scope_.find(name); known != scope_.end() && known->second.initializer) continue;
      Type type = in_context([&] { return formatted("the input '{}'", name); },
                             [&] { return read_input_type(onnx_ValueInfoProto_type(input)); });
      define(name, {graph_.add_input(std::string(name), std::move(type))});
    }
  }

  Graph finish(const Selection& part) && {
    const auto nodes = items(onnx_GraphProto_node, proto_);
    for (const auto* node : nodes) node_names_.reserve(text(onnx_NodeProto_name(node)));
    for (const size_t position : part.nodes) read_node(nodes[position], position);
    for (const std::string_view name : part.outputs) {
      Value* value = find(name);
      graph_.add_output(std::string(name), value, value->type.has_rank ? std::nullopt : declared_shape(proto_, name));
    }
    require(!graph_.outputs().empty(), "the graph has no outputs");
    translator_.finish(graph_);
    return std::move(graph_);
  }

 private:
  /// What a name stands for: a value, or an initializer that nothing has read yet.
  struct Definition {
    Value* value = nullptr;
    const onnx_TensorProto* initializer = nullptr;
  };

  void define(std::string_view name, Definition definition) {
    require(scope_.emplace(name, definition).second, "the value '{}' is defined twice", name);
  }

  Value* find(std::string_view name) {
    const auto found = scope_.find(name);
    if (found == scope_.end()) {
      require(captures_.contains(name), "the value '{}' is never defined", name);
      return captures_[name];
    }
    Definition& definition = found->second;
    if (!definition.value)
      definition.value = graph_.add_constant(in_context([&] { return formatted("the initializer '{}'", name); },
                                                        [&] { return read_tensor(definition.initializer); }),
                                             std::string(name));
    return definition.value;
  }

  Dim next_input_symbol(int64_t axis, std::string_view name) const {
    return Dim(Symbol{std::ssize(graph_.inputs()), axis, std::string(name)});
  }

  Type read_input_type(const onnx_TypeProto* proto) {
    const onnx_TypeProto_Tensor* tensor = proto ? onnx_TypeProto_tensor_type(proto) : nullptr;
    require(tensor != nullptr, "only tensors are supported");
    const onnx_TensorShapeProto* shape = onnx_TypeProto_Tensor_shape(tensor);
    Type type{ops::dtype_from_onnx(onnx_TypeProto_Tensor_elem_type(tensor)), {}};
    if (!shape) return Type::unranked(type.dtype);
    const auto dimensions = items(onnx_TensorShapeProto_dim, shape);
    std::unordered_map<std::string_view, int64_t> uses;
    for (const auto* dimension : dimensions) ++uses[size_name(dimension)];
    for (const auto* dimension : dimensions) {
      const int64_t size = onnx_TensorShapeProto_Dimension_dim_value(dimension);
      const std::string_view name = size_name(dimension);
      if (onnx_TensorShapeProto_Dimension_has_dim_value(dimension) && size >= 0)
        type.shape.emplace_back(size);
      else if (name.empty() || uses[name] > 1)
        type.shape.push_back(next_input_symbol(type.rank(), name));
      else
        type.shape.push_back(named_sizes_.emplace(name, next_input_symbol(type.rank(), name)).first->second);
    }
    return type;
  }

  /// Gives a subgraph its own inputs, and then the values of the enclosing graph that it may use.
  void add_inner_inputs(std::span<const Type> own, const Captures& captures) {
    InputCopier copier(graph_);
    for (const auto* input : inputs_of(proto_)) {
      const std::string_view name = text(onnx_ValueInfoProto_name(input));
      define(name, {copier.add(std::string(name), {own[graph_.own_inputs++]})});
    }
    for (const auto& [name, outer] : captures)
      captures_[name] =
          outer->constant
              ? add_constant_like(graph_, *outer)
              : copier.add(outer->name, {assumed_ == Assumed::nothing ? without_rank(outer->type) : outer->type});
  }

  Subgraph read_subgraph(const onnx_GraphProto* proto, const NodeDraft& node, const Captures& captures,
                         Assumed assumed) {
    GraphReader inner(proto, opset_);
    inner.assumed_ = assumed;
    inner.loop_depth_ = loop_depth_ + (node.op_type == "If" ? 0 : 1);
    require(inner.loop_depth_ <= max_loop_depth, "loops are nested more than {} deep", max_loop_depth);
    inner.add_inner_inputs(own_input_types(node, proto, assumed), captures);
    return std::make_shared<const Graph>(std::move(inner).finish(select_part(proto)));
  }

  /// Reading bakes in what is assumed of a subgraph's inputs. That is as much as holds on each trip of a loop, and as
  /// lets a branch be read that is meant for other inputs.
  void read_subgraphs(const onnx_NodeProto* proto, NodeDraft& node) {
    if (node.op_type == "Loop" && node.inputs.size() < 2) node.inputs.resize(2);
    Captures captures;
    std::vector<Value*> inputs = node.inputs;
    for (const std::string_view name : captured_names(proto))
      if (Value* value = captures.emplace_back(name, find(name)).second; !value->constant) inputs.push_back(value);
    Attribute* unreadable = nullptr;
    Subgraph last;
    for (size_t index = 0; const auto* field : items(onnx_NodeProto_attribute, proto)) {
      Attribute& attribute = node.attributes[index++];
      if (!std::holds_alternative<Subgraph>(attribute.value)) continue;
      try {
        assume_the_most(assumed_, [&](Assumed assumed) {
          attribute.value = last = read_subgraph(onnx_AttributeProto_g(field), node, captures, assumed);
          return holds_on_every_trip(node, inputs);
        });
      } catch (const Error& error) {
        require(is_never_taken(node, attribute.name), "the attribute {}: {}", attribute.name,
                std::string_view(error.what()));
        unreadable = &attribute;
      }
    }
    if (unreadable) unreadable->value = last;
    node.inputs = std::move(inputs);
  }

  decltype(Attribute::value) read_attribute(const onnx_AttributeProto* proto) {
    const auto list = [&](auto field) { return std::vector(items(field, proto).begin(), items(field, proto).end()); };
    switch (onnx_AttributeProto_type(proto)) {
      case onnx_AttributeProto_INT:
        return onnx_AttributeProto_i(proto);
      case onnx_AttributeProto_FLOAT:
        return onnx_AttributeProto_f(proto);
      case onnx_AttributeProto_STRING:
        return std::string(text(onnx_AttributeProto_s(proto)));
      case onnx_AttributeProto_INTS:
        return list(onnx_AttributeProto_ints);
      case onnx_AttributeProto_FLOATS:
        return list(onnx_AttributeProto_floats);
      case onnx_AttributeProto_STRINGS: {
        std::vector<std::string> strings;
        for (const upb_StringView each : items(onnx_AttributeProto_strings, proto)) strings.emplace_back(text(each));
        return strings;
      }
      case onnx_AttributeProto_TENSOR:
        require(onnx_AttributeProto_has_t(proto), "it holds no tensor");
        return read_tensor(onnx_AttributeProto_t(proto));
      case onnx_AttributeProto_GRAPH:
        require(onnx_AttributeProto_has_g(proto), "it holds no graph");
        return Subgraph();  // It is read once the other attributes are known.
      default:
        fail("its type is not supported");
    }
  }

  /// Returns the opset that spells the node.
  int64_t read_operands(const onnx_NodeProto* proto, NodeDraft& draft) {
    for (const upb_StringView input : items(onnx_NodeProto_input, proto))
      draft.inputs.push_back(input.size > 0 ? find(text(input)) : nullptr);
    while (!draft.inputs.empty() && !draft.inputs.back()) draft.inputs.pop_back();
    for (const upb_StringView output : items(onnx_NodeProto_output, proto)) draft.outputs.push_back(text(output));
    for (const auto* attribute : items(onnx_NodeProto_attribute, proto)) {
      const std::string name(text(onnx_AttributeProto_name(attribute)));
      draft.attributes.push_back(
          {name, in_context([&] { return "the attribute " + name; }, [&] { return read_attribute(attribute); })});
    }
    const int64_t opset = draft.take<int64_t>(own_opset).value_or(opset_);
    require(draft.op_type != "Scan" || opset >= 9, "its form with a batch axis, before opset 9, is not supported");
    if (!subgraphs_of(proto).empty()) read_subgraphs(proto, draft);
    return opset;
  }

  void read_node(const onnx_NodeProto* proto, size_t position) {
    const std::string op_type(text(onnx_NodeProto_op_type(proto)));
    std::string name(text(onnx_NodeProto_name(proto)));
    if (name.empty()) name = node_names_.take({}, formatted("{}_{}", op_type, position));
    const auto in_node = [&](const auto& work) {
      return in_context([&] { return formatted("node '{}' ({})", name, op_type); }, work);
    };
    const std::string full_name = formatted("{}.{}", text(onnx_NodeProto_domain(proto)), op_type);
    NodeDraft draft{graph_, name, find_expander(full_name) ? full_name : op_type};
    const int64_t opset = in_node([&] { return read_operands(proto, draft); });
    const std::vector<std::string_view>& outputs = draft.outputs;
    if (op_type == "Constant") {
      Value* constant = graph_.add_constant(in_node([&] { return constant_of(draft); }));
      constant->origins = {name};
      if (!outputs.empty()) define_output(outputs[0], constant);
      return;
    }
    if (Value* known = in_node([&] { return sequences_.shortcut(draft); })) {
      if (!outputs.empty()) define_output(outputs[0], known);
      return;
    }
    const std::vector<Value*> values = translator_.translate(draft, opset);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      in_node([&] { require(i < values.size(), "it has {} outputs, not {}", values.size(), outputs.size()); });
      define_output(outputs[i], values[i]);
    }
  }

  void define_output(std::string_view name, Value* value) {
    value->name = name;
    define(name, {value});
    sequences_.note(graph_, value);
  }

  const onnx_GraphProto* proto_;
  int64_t opset_;
  Graph graph_;
  std::unordered_map<std::string_view, Definition> scope_;
  std::unordered_map<std::string_view, Value*> captures_;  // A subgraph's own names hide these.
  std::unordered_map<std::string_view, Dim> named_sizes_;
  UniqueNames node_names_;
  KnownSequences sequences_;
  Assumed assumed_ = Assumed::sizes;
  int loop_depth_ = 0;
  Translator translator_;
};

}  // namespace

Graph read_graph(const onnx_GraphProto* proto, const Selection& part, int64_t opset) {
  GraphReader reader(proto, opset);
  reader.add_declared_inputs(part);
  Graph graph = std::move(reader).finish(part);
  for (const Graph::Output& output : graph.outputs())
    require(!output.value->type.is_sequence, "the output '{}' is a sequence, and only tensors are supported",
            output.name);
  return graph;
}

}  // namespace qfuse::onnx
