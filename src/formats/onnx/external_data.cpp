#include "formats/onnx/external_data.hpp"

#include <charconv>

#include "base/arithmetic.hpp"
#include "ops/element_type.hpp"

namespace qfuse::onnx {
namespace {

class ExternalTensors {
 public:
  explicit ExternalTensors(const onnx_ModelProto* model) {
    add(onnx_ModelProto_graph(model));
    for (const auto* function : items(onnx_ModelProto_functions, model)) {
      add_each(items(onnx_FunctionProto_node, function));
      add_each(items(onnx_FunctionProto_attribute_proto, function));
    }
  }

  std::vector<const onnx_TensorProto*> found;

 private:
  void add_each(const auto& messages) {
    for (const auto* message : messages) add(message);
  }
  void add(const onnx_GraphProto* graph) {
    if (!graph) return;
    add_each(items(onnx_GraphProto_initializer, graph));
    add_each(items(onnx_GraphProto_sparse_initializer, graph));
    add_each(items(onnx_GraphProto_node, graph));
  }
  void add(const onnx_NodeProto* node) { add_each(items(onnx_NodeProto_attribute, node)); }
  void add(const onnx_AttributeProto* attribute) {
    add(onnx_AttributeProto_t(attribute));
    add(onnx_AttributeProto_sparse_tensor(attribute));
    add(onnx_AttributeProto_g(attribute));
  }
  void add(const onnx_SparseTensorProto* sparse) {
    if (sparse) add_each(std::array{onnx_SparseTensorProto_values(sparse), onnx_SparseTensorProto_indices(sparse)});
  }
  void add(const onnx_TensorProto* tensor) {
    if (tensor && onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) found.push_back(tensor);
  }
};

std::string_view entry_of(const onnx_TensorProto* tensor, std::string_view key) {
  for (const auto* entry : items(onnx_TensorProto_external_data, tensor))
    if (text(onnx_StringStringEntryProto_key(entry)) == key) return text(onnx_StringStringEntryProto_value(entry));
  return {};
}

/// 0 if it is left out.
uint64_t bytes_of(const onnx_TensorProto* tensor, std::string_view key) {
  const std::string_view digits = entry_of(tensor, key);
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  require(digits.empty() || (error == std::errc{} && end == digits.end()), "its {} is '{}', not a number of bytes", key,
          digits);
  return count;
}

std::span<const std::byte> elements_of(const onnx_TensorProto* tensor, const DataFinder& find_data) {
  const std::string_view location = entry_of(tensor, "location");
  require(!location.empty(), "it names no file");
  require(static_cast<bool>(find_data), "it is in the file '{}', so load the model by its path, not from bytes",
          location);
  const uint64_t offset = bytes_of(tensor, "offset");
  uint64_t length = bytes_of(tensor, "length");
  if (length == 0)
    length = checked_multiply(element_count(items(onnx_TensorProto_dims, tensor)),
                              size_of(ops::dtype_from_onnx(onnx_TensorProto_data_type(tensor))));
  const std::span<const std::byte> file = find_data(std::string(location));
  require(offset <= file.size() && length <= file.size() - offset,
          "it takes {} bytes from offset {}, but '{}' has only {}, so it may be truncated", length, offset, location,
          file.size());
  return file.subspan(offset, length);
}

}  // namespace

void attach_external_data(onnx_ModelProto* model, const DataFinder& find_data) {
  for (const onnx_TensorProto* found : ExternalTensors(model).found) {
    const auto elements =
        in_context([&] { return formatted("the external data of '{}'", text(onnx_TensorProto_name(found))); },
                   [&] { return elements_of(found, find_data); });
    auto* tensor = const_cast<onnx_TensorProto*>(found);  // It is part of `model`.
    onnx_TensorProto_set_raw_data(
        tensor, upb_StringView_FromDataAndSize(reinterpret_cast<const char*>(elements.data()), elements.size()));
    onnx_TensorProto_clear_data_location(tensor);
  }
}

std::set<std::string> locations_in(const onnx_ModelProto* model) {
  std::set<std::string> locations;
  for (const onnx_TensorProto* tensor : ExternalTensors(model).found) locations.emplace(entry_of(tensor, "location"));
  return locations;
}

}  // namespace qfuse::onnx
