#include <set>
#include <upb/mem/arena.hpp>

#include "formats/onnx/adapters.hpp"
#include "formats/onnx/dependencies.hpp"
#include "formats/onnx/expansion.hpp"
#include "formats/onnx/external_data.hpp"
#include "formats/onnx/functions.hpp"
#include "formats/onnx/graph_reader.hpp"
#include "formats/onnx/onnx.hpp"
#include "ops/registry.hpp"

namespace qfuse {
namespace onnx {
namespace {

onnx_ModelProto* parse(std::span<const std::byte> file, upb_Arena* arena) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  require(!bytes.empty(), "the file is empty");
  require(!bytes.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the model: `git lfs pull` fetches that");
  require(!bytes.starts_with("PK\3\4"), "this is not an ONNX model but a zip archive, such as a PyTorch checkpoint");
  require(std::ssize(bytes) <= largest_model, "this is not an ONNX model, which cannot be larger than 2 GB");
  onnx_ModelProto* model =
      onnx_ModelProto_parse_ex(bytes.data(), bytes.size(), nullptr, kUpb_DecodeOption_AliasString, arena);
  if (model && onnx_ModelProto_has_graph(model)) return model;
  constexpr char ir_version_tag = 0x08;  // Every exporter writes that field first.
  require(bytes[0] == ir_version_tag, "this is not an ONNX model");
  fail("the ONNX model is truncated or corrupt");
}

bool is_default_domain(upb_StringView domain) { return domain.size == 0 || text(domain) == "ai.onnx"; }

int64_t opset_of(const onnx_ModelProto* model) {
  for (const auto* import : items(onnx_ModelProto_opset_import, model)) {
    if (!is_default_domain(onnx_OperatorSetIdProto_domain(import))) continue;
    return checked_opset(onnx_OperatorSetIdProto_version(import));
  }
  if (!items(onnx_ModelProto_functions, model).empty()) return ops::opset;  // They import their own.
  fail("the ONNX model declares no opset, so it may be truncated");
}

void collect_unsupported(const onnx_NodeProto* node, std::set<std::string>& names) {
  const std::string_view op_type = text(onnx_NodeProto_op_type(node));
  const std::string_view domain = text(onnx_NodeProto_domain(node));
  const std::string full_name = formatted("{}.{}", domain, op_type);
  if (domain == "com.microsoft" && (is_microsoft_operator(op_type) || find_expander(full_name))) return;
  if (!is_default_domain(onnx_NodeProto_domain(node)))
    names.insert(full_name);
  else if (op_type != "Constant" && !ops::is_registered(op_type) && !has_adapter(op_type))
    names.emplace(op_type);
  for (const onnx_GraphProto* subgraph : subgraphs_of(node))
    for (const auto* inner : items(onnx_GraphProto_node, subgraph)) collect_unsupported(inner, names);
}

OnnxHeader header_of(const onnx_ModelProto* model) {
  const onnx_GraphProto* graph = onnx_ModelProto_graph(model);
  const std::set<std::string> locations = locations_in(model);
  OnnxHeader header{.producer = std::string(text(onnx_ModelProto_producer_name(model))),
                    .domain = std::string(text(onnx_ModelProto_domain(model))),
                    .description = std::string(text(onnx_ModelProto_doc_string(model))),
                    .graph_description = std::string(text(onnx_GraphProto_doc_string(graph))),
                    .version = onnx_ModelProto_model_version(model),
                    .locations = {locations.begin(), locations.end()}};
  std::set<std::string_view> constants;
  for (const auto* tensor : items(onnx_GraphProto_initializer, graph))
    constants.insert(text(onnx_TensorProto_name(tensor)));
  for (const auto* input : items(onnx_GraphProto_input, graph))
    if (const std::string_view name = text(onnx_ValueInfoProto_name(input)); constants.contains(name))
      header.defaulted_inputs.emplace_back(name);
  return header;
}

Graph read_model(std::span<const std::byte> bytes, std::span<const std::string> outputs, const DataFinder& find_data,
                 OnnxHeader* header) {
  const upb::Arena arena;
  onnx_ModelProto* model = parse(bytes, arena.ptr());
  if (header) *header = header_of(model);
  inline_functions(model, arena.ptr());
  attach_external_data(model, find_data);
  const onnx_GraphProto* proto = onnx_ModelProto_graph(model);
  const Selection part = select_part(proto, outputs);
  std::set<std::string> unsupported;
  for (const size_t position : part.nodes)
    collect_unsupported(items(onnx_GraphProto_node, proto)[position], unsupported);
  require(unsupported.empty(), "the model uses operators that are not supported: {}", join(unsupported));
  Graph graph = read_graph(proto, part, opset_of(model));
  for (const auto* entry : items(onnx_ModelProto_metadata_props, model))
    graph.metadata.emplace(text(onnx_StringStringEntryProto_key(entry)),
                           text(onnx_StringStringEntryProto_value(entry)));
  return graph;
}

}  // namespace
}  // namespace onnx

Graph read_onnx(std::span<const std::byte> bytes, std::span<const std::string> outputs, const DataFinder& find_data,
                OnnxHeader* header) {
  return onnx::read_model(bytes, outputs, find_data, header);
}

OnnxHeader read_onnx_header(std::span<const std::byte> bytes) {
  const upb::Arena arena;
  return onnx::header_of(onnx::parse(bytes, arena.ptr()));
}

}  // namespace qfuse
