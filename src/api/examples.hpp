#pragma once

#include <filesystem>

#include "api/model.hpp"
#include "formats/samples/sample_reader.hpp"

namespace qfuse {

// An MXNet symbol may leave its inputs' shapes open. These load like `Model::load`, but where `options` has no shapes,
// they take them from what the model will run on.

/// `arrays` are the shapes of one sample, with or without the batch axis, or of a stack of samples.
Model load_for(const std::filesystem::path& path, const LoadOptions& options, const NamedShapes& arrays);
Model load_for(const std::filesystem::path& path, const LoadOptions& options, const DataSet& data);

}  // namespace qfuse
