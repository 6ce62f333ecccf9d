#pragma once

#include <string>

#include "api/report.hpp"

namespace qfuse {

/// One page that needs no script and no other file.
std::string to_html(const QuantizeReport& report);

}  // namespace qfuse
