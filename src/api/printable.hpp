#pragma once

#include <string>
#include <string_view>

namespace qfuse {

/// Spells control characters and bytes that are not UTF-8 as \xNN, so that a name from a file is only ever text.
std::string printable(std::string_view text);

}  // namespace qfuse
