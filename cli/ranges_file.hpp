#pragma once

#include <filesystem>

#include "base/real_range.hpp"

namespace qfuse::cli {

/// Reads {"name": [min, max], ...}, or the ranges in the JSON report of `quantize`.
NamedRanges read_ranges(const std::filesystem::path& path);

}  // namespace qfuse::cli
