#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace qfuse {

/// Told how far a long job is. It may throw to stop the job. `total` is absent where nobody knows it yet.
using Progress = std::function<void(std::string_view stage, int64_t done, std::optional<int64_t> total)>;

}  // namespace qfuse
