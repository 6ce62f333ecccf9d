#pragma once

#include <filesystem>
#include <vector>

#include "api/model.hpp"

namespace qfuse {

struct Conversion {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Of the file that was written.
  int64_t file_bytes = 0;
};

/// Writes a model as one ONNX file.
Conversion convert(const Model& model, const std::filesystem::path& output);

}  // namespace qfuse
