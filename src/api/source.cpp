#include "api/source.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <numeric>

#include "api/boundary.hpp"
#include "base/files.hpp"
#include "formats/mxnet/mxnet.hpp"
#include "formats/onnx/onnx_files.hpp"
#include "formats/samples/parse.hpp"
#include "quantize/quantize.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

bool starts_like_json(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return trim(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0)).starts_with('{');
}

/// MXNet's own calls name a checkpoint by its prefix, or by its weights.
void refuse_other_checkpoint_names(const fs::path& path) {
  const std::string name = path.string();
  const auto symbol_of = [](const std::string& prefix) { return prefix + "-symbol.json"; };
  if (path.extension() == ".params") {
    const std::string symbol = symbol_of(name.substr(0, name.rfind('-')));
    require(!is_file(symbol), "{} holds only weights: the model is {}, which takes them as --params (Python: params=)",
            name, symbol);
    fail("{} holds only weights: the model is their PREFIX-symbol.json, which Gluon's export() writes", name);
  }
  require(is_file(path) || !is_file(symbol_of(name)), "{} is a checkpoint's prefix: the model is {}", name,
          symbol_of(name));
}

void require_distinct(const std::vector<std::string>& outputs) {
  for (const std::string& name : outputs)
    require(std::ranges::count(outputs, name) == 1, "the output '{}' is asked for twice", name);
}

Source read_checkpoint(const fs::path& symbol, const LoadOptions& options) {
  require_distinct(options.outputs);
  MxnetModel model = read_mxnet(symbol, {options.params, options.shapes, options.outputs});
  if (!model.int8_nodes.empty())
    model.graph = in_context([&] { return symbol.string(); },
                             [&] { return apply_ranges(model.graph, model.int8_nodes, model.ranges); });
  return {std::move(model.graph), model.file_size, true};
}

}  // namespace

bool is_mxnet_symbol(const fs::path& path) {
  if (!is_file(path)) return false;
  std::array<char, 64> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return path.extension() == ".json" || starts_like_json({start.data(), start.size()});
}

Source read_source(const fs::path& path, const LoadOptions& options) {
  if (is_mxnet_symbol(path)) return read_checkpoint(path, options);
  refuse_other_checkpoint_names(path);
  const MappedFile file(path);
  DataFiles data(path);
  const auto read = [&] { return read_source(file.bytes(), options, std::bind_front(&DataFiles::find, &data)); };
  Source source = in_context([&] { return path.string(); }, [&] { return with_plain_errors(read); });
  for (const auto& [data_path, data_file] : data.files()) {
    source.data_files.push_back(data_path);
    source.bytes += std::ssize(data_file.bytes());
  }
  return source;
}

Source read_source(std::span<const std::byte> onnx, const LoadOptions& options, const DataFinder& find_data) {
  require(!starts_like_json({reinterpret_cast<const char*>(onnx.data()), onnx.size()}),
          "this is not an ONNX model but JSON; an MXNet symbol is loaded by its path");
  require(options.params.empty(), "only an MXNet symbol takes its weights from another file, such as {}",
          options.params.string());
  require_distinct(options.outputs);
  OnnxHeader header;
  Graph graph = read_onnx(onnx, options.outputs, find_data, &header);
  return {std::move(graph), std::ssize(onnx), !options.outputs.empty(), std::move(header)};
}

Source reread(const Graph& graph) {
  const OnnxFiles files = write_onnx(graph);
  std::vector<std::byte> data;
  data.reserve(std::transform_reduce(files.data.begin(), files.data.end(), int64_t{0}, std::plus(),
                                     std::mem_fn(&Tensor::byte_size)));
  for (const Tensor& piece : files.data) data.insert(data.end(), piece.data(), piece.data() + piece.byte_size());
  Source source =
      read_source(std::as_bytes(std::span(files.model)), {}, [&](const std::string&) { return std::span(data); });
  source.bytes += std::ssize(data);
  return source;
}

void require_not_data_of(const Model& model, const fs::path& path) {
  std::error_code absent;
  for (const fs::path& data : model.data_files())
    require(!fs::equivalent(data, path, absent), "{} holds the model's weights; write to another file", path.string());
}

}  // namespace qfuse
