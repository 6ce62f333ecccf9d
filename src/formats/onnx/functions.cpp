#include "formats/onnx/functions.hpp"

#include <upb/message/copy.h>

#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "formats/onnx/adapters.hpp"
#include "formats/onnx/unique_names.hpp"

namespace qfuse::onnx {
namespace {

// A small file whose functions each call the next one twice must fill neither the memory nor the stack.
constexpr int64_t most_copied_nodes = 1 << 18;
constexpr int64_t deepest_nesting = 100;

using Nodes = std::vector<const onnx_NodeProto*>;

template <class Result>
Result made(Result result) {
  require(static_cast<bool>(result), "out of memory while inlining functions");
  return result;
}

/// Every message here lies in our own arena, and only the accessors make it const.
template <class Message>
Message* editable(const Message* message) {
  return const_cast<Message*>(message);
}

std::string_view plain_domain(upb_StringView domain) { return text(domain) == "ai.onnx" ? "" : text(domain); }

/// What a call makes of the names and attributes in its function's body.
struct Call {
  const onnx_NodeProto* node;
  const onnx_FunctionProto* function;
  std::string prefix;
  std::unordered_map<std::string_view, upb_StringView> arguments{};
  std::optional<int64_t> opset{};

  /// Null if the call leaves it out and it has no default.
  const onnx_AttributeProto* attribute(std::string_view name) const {
    for (const auto list : {items(onnx_NodeProto_attribute, node), items(onnx_FunctionProto_attribute_proto, function)})
      for (const auto* attribute : list)
        if (text(onnx_AttributeProto_name(attribute)) == name) return attribute;
    return nullptr;
  }
};

class Inliner {
 public:
  Inliner(const onnx_ModelProto* model, upb_Arena* arena) : arena_(arena) {
    for (const auto* function : items(onnx_ModelProto_functions, model)) {
      const Key key{plain_domain(onnx_FunctionProto_domain(function)), text(onnx_FunctionProto_name(function)),
                    text(onnx_FunctionProto_overload(function))};
      require(functions_.emplace(key, function).second, "the function {} is defined twice", key[1]);
    }
  }

  void inline_calls(const onnx_GraphProto* graph, int64_t depth) {
    Nodes nodes;
    for (const auto* node : items(onnx_GraphProto_node, graph)) append(node, nodes, depth);
    onnx_NodeProto** slots = onnx_GraphProto_resize_node(editable(graph), nodes.size(), arena_);
    made(slots || nodes.empty());
    std::ranges::transform(nodes, slots, editable<onnx_NodeProto>);
  }

 private:
  using Key = std::array<std::string_view, 3>;

  upb_StringView keep(std::string_view string) {
    auto* copy = static_cast<char*>(made(upb_Arena_Malloc(arena_, string.size() + 1)));
    std::ranges::copy(string, copy);
    return upb_StringView_FromDataAndSize(copy, string.size());
  }

  template <class Message>
  Message* clone(const Message* message, const upb_MiniTable& layout) {
    require(++copies_ <= most_copied_nodes && std::cmp_less(upb_Arena_SpaceAllocated(arena_, nullptr), largest_model),
            "the model is too large once its functions are inlined");
    return reinterpret_cast<Message*>(
        made(upb_Message_DeepClone(reinterpret_cast<const upb_Message*>(message), &layout, arena_)));
  }

  /// Appends the node, or what it calls.
  void append(const onnx_NodeProto* node, Nodes& nodes, int64_t depth) {
    require(depth <= deepest_nesting, "functions and subgraphs are nested more than {} deep", deepest_nesting);
    // Graphs among a call's attributes come first: a function may be handed a graph that calls it.
    for (const auto* attribute : items(onnx_NodeProto_attribute, node))
      if (const auto* graph = onnx_AttributeProto_g(attribute)) inline_calls(graph, depth + 1);
    const std::string op_type(text(onnx_NodeProto_op_type(node)));
    const auto found =
        functions_.find({plain_domain(onnx_NodeProto_domain(node)), op_type, text(onnx_NodeProto_overload(node))});
    if (found == functions_.end()) return nodes.push_back(node);
    require(std::ranges::count(callers_, found->second) == 0, "the function {} calls itself", op_type);
    callers_.push_back(found->second);
    const std::string name = call_names_.take(std::string(text(onnx_NodeProto_name(node))), op_type);
    Call call{node, found->second, name + "::"};
    const Nodes last =
        in_context([&] { return formatted("node '{}' ({})", name, op_type); }, [&] { return bind_arguments(call); });
    for (const auto* inner : items(onnx_FunctionProto_node, call.function))
      append(bind(clone(inner, onnx__NodeProto_msg_init), call), nodes, depth + 1);
    nodes.insert(nodes.end(), last.begin(), last.end());
    callers_.pop_back();
  }

  /// Returns the nodes that copy an output which is also an input or an earlier output.
  Nodes bind_arguments(Call& call) {
    for (const auto* import : items(onnx_FunctionProto_opset_import, call.function))
      if (plain_domain(onnx_OperatorSetIdProto_domain(import)).empty())
        call.opset = checked_opset(onnx_OperatorSetIdProto_version(import));
    const auto parameters = items(onnx_FunctionProto_input, call.function);
    const auto results = items(onnx_FunctionProto_output, call.function);
    const auto inputs = items(onnx_NodeProto_input, call.node);
    const auto outputs = items(onnx_NodeProto_output, call.node);
    require(inputs.size() <= parameters.size() && outputs.size() <= results.size(),
            "its function has only {} inputs and {} outputs", parameters.size(), results.size());
    for (size_t i = 0; i < parameters.size(); ++i)
      call.arguments.emplace(text(parameters[i]), i < inputs.size() ? inputs[i] : upb_StringView{});
    Nodes copies;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].size == 0 || call.arguments.emplace(text(results[i]), outputs[i]).second) continue;
      onnx_NodeProto* copy = made(onnx_NodeProto_new(arena_));
      onnx_NodeProto_set_op_type(copy, keep("Identity"));
      made(onnx_NodeProto_add_input(copy, renamed(results[i], call), arena_));
      made(onnx_NodeProto_add_output(copy, outputs[i], arena_));
      copies.push_back(copy);
    }
    return copies;
  }

  upb_StringView renamed(upb_StringView name, const Call& call) {
    if (name.size == 0) return name;
    const auto argument = call.arguments.find(text(name));
    return argument != call.arguments.end() ? argument->second : keep(call.prefix + std::string(text(name)));
  }

  /// Makes a copy of one of the function's nodes into a node of the caller.
  const onnx_NodeProto* bind(onnx_NodeProto* node, const Call& call) {
    const upb_StringView name = onnx_NodeProto_name(node);
    const std::string stem = call.prefix + std::string(text(name.size > 0 ? name : onnx_NodeProto_op_type(node)));
    onnx_NodeProto_set_name(node, keep(node_names_.take(stem)));
    const onnx_NodeProto* view = node;
    for (const auto names : {items(onnx_NodeProto_input, view), items(onnx_NodeProto_output, view)})
      for (const upb_StringView& each : names) *editable(&each) = renamed(each, call);

    std::vector<onnx_AttributeProto*> attributes;
    for (const auto* attribute : items(onnx_NodeProto_attribute, view)) {
      const std::string_view reference = text(onnx_AttributeProto_ref_attr_name(attribute));
      if (reference.empty()) {
        if (const auto* graph = onnx_AttributeProto_g(attribute)) bind(graph, call);
        attributes.push_back(editable(attribute));
      } else if (const auto* given = call.attribute(reference)) {
        attributes.push_back(clone(given, onnx__AttributeProto_msg_init));
        onnx_AttributeProto_set_name(attributes.back(), onnx_AttributeProto_name(attribute));
      }
    }
    if (call.opset) {
      attributes.push_back(made(onnx_AttributeProto_new(arena_)));
      onnx_AttributeProto_set_name(attributes.back(),
                                   upb_StringView_FromDataAndSize(own_opset.data(), own_opset.size()));
      onnx_AttributeProto_set_type(attributes.back(), onnx_AttributeProto_INT);
      onnx_AttributeProto_set_i(attributes.back(), *call.opset);
    }
    onnx_AttributeProto** slots = onnx_NodeProto_resize_attribute(node, attributes.size(), arena_);
    made(slots || attributes.empty());
    std::ranges::copy(attributes, slots);
    return node;
  }

  void bind(const onnx_GraphProto* graph, const Call& call) {
    for (const auto values : {items(onnx_GraphProto_input, graph), items(onnx_GraphProto_output, graph)})
      for (const auto* value : values)
        onnx_ValueInfoProto_set_name(editable(value), renamed(onnx_ValueInfoProto_name(value), call));
    for (const auto* tensor : items(onnx_GraphProto_initializer, graph))
      onnx_TensorProto_set_name(editable(tensor), renamed(onnx_TensorProto_name(tensor), call));
    for (const auto* node : items(onnx_GraphProto_node, graph)) bind(editable(node), call);
  }

  upb_Arena* arena_;
  std::map<Key, const onnx_FunctionProto*> functions_;
  std::vector<const onnx_FunctionProto*> callers_;
  UniqueNames call_names_;
  UniqueNames node_names_;
  int64_t copies_ = 0;
};

}  // namespace

void inline_functions(const onnx_ModelProto* model, upb_Arena* arena) {
  if (!items(onnx_ModelProto_functions, model).empty())
    Inliner(model, arena).inline_calls(onnx_ModelProto_graph(model), 0);
}

}  // namespace qfuse::onnx
