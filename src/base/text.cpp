#include "base/text.hpp"

namespace qfuse {

std::string format_text(std::string_view format, std::format_args args) { return std::vformat(format, args); }

}  // namespace qfuse
