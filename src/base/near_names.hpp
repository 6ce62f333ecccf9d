#pragma once

#include <span>
#include <string>
#include <string_view>

namespace qfuse {

/// The end of a message about an unknown name: "; did you mean 'a', 'b'?", or nothing if none of `known` is near it.
std::string suggest_near(std::string_view name, std::span<const std::string> known);

}  // namespace qfuse
