#include "base/error.hpp"

namespace qfuse {

void throw_error(std::string_view format, std::format_args args) { throw Error(format_text(format, args)); }

}  // namespace qfuse
