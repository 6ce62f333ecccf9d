#pragma once

#include <filesystem>
#include <vector>

#include "api/model.hpp"

namespace qfuse {

struct Conversion {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Of the files that were written.
  int64_t file_bytes = 0;
};

/// Writes a model as ONNX.
Conversion convert(const Model& model, const std::filesystem::path& output, bool external_data = false);

}  // namespace qfuse
