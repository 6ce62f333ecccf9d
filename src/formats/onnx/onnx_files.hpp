#pragma once

#include <filesystem>
#include <map>

#include "base/files.hpp"
#include "graph/graph.hpp"

// A model and its external data, on disk.

namespace qfuse {

/// Maps the data files of one model, and refuses those outside its folder.
class DataFiles {
 public:
  explicit DataFiles(std::filesystem::path model) : model_(std::move(model)) {}

  std::span<const std::byte> find(const std::string& location);
  /// Those found so far, by their real paths.
  const std::map<std::filesystem::path, MappedFile>& files() const { return files_; }

 private:
  std::filesystem::path model_;
  std::map<std::filesystem::path, MappedFile> files_;
};

/// Writes `path`, and PATH.data if the weights need it or with `external_data`, and returns their size in all.
/// At every moment `path` holds the old model or the new one, whole. No other model's data is overwritten.
int64_t save_onnx(const Graph& graph, const std::filesystem::path& path, bool external_data);

}  // namespace qfuse
