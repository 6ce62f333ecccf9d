#pragma once

#include <filesystem>
#include <span>

#include "api/model.hpp"
#include "formats/onnx/onnx.hpp"

namespace qfuse {

/// What a model's files hold.
struct Source {
  Graph graph;
  int64_t bytes = 0;
  /// Whether the file may have inputs that the graph lacks: labels, or those behind a cut.
  bool drops_inputs = false;
  OnnxHeader header{};
  std::vector<std::filesystem::path> data_files{};
  std::filesystem::path path{};
};

/// By its name or its first character. A path that cannot be read is none.
bool is_mxnet_symbol(const std::filesystem::path& path);

/// Reads an ONNX file or an MXNet checkpoint. Errors name the file.
Source read_source(const std::filesystem::path& path, const LoadOptions& options);
Source read_source(std::span<const std::byte> onnx, const LoadOptions& options, const DataFinder& find_data = {});
/// What a load would give after saving `graph`.
Source reread(const Graph& graph);

/// Refuses a path that holds weights of `model`.
void require_not_data_of(const Model& model, const std::filesystem::path& path);

}  // namespace qfuse
