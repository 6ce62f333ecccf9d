#pragma once

#include <nlohmann/json_fwd.hpp>

#include "api/report.hpp"

namespace qfuse {

using Json = nlohmann::ordered_json;

/// The report's fields, for the command line and Python alike.
void to_json(Json& json, const QuantizeReport& report);

/// Numbers that are not finite become null, and bytes that are not UTF-8 the replacement character. The text is ASCII,
/// which keeps every control character escaped.
std::string to_json_text(const Json& json);
std::string to_json_text(const QuantizeReport& report);

}  // namespace qfuse
