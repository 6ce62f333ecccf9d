#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "base/text.hpp"

// How numbers are written for people, in the terminal and on the report's page.
namespace qfuse {

inline std::string percent(double share) { return formatted("{:.1f}%", 100 * share); }
inline std::string decibels(double snr) { return snr == INFINITY ? "exact" : formatted("{:.1f} dB", snr); }
inline std::string milliseconds(double ms) { return formatted("{:.{}f} ms", ms, ms < 1 ? 3 : ms < 100 ? 2 : 0); }

/// About three digits, without an exponent for sizes that people read at a glance.
inline std::string rounded(double number) {
  return std::abs(number) >= 100 && std::abs(number) < 1e6 ? formatted("{:.0f}", number) : formatted("{:.3g}", number);
}

inline std::string counted(int64_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// "11.7 M" with a suffix of "", "11.7 MB" with "B".
inline std::string with_prefix(int64_t amount, std::string_view suffix) {
  for (const auto& [unit, prefix] : {std::pair{1e9, "G"}, {1e6, "M"}, {1e3, "k"}})
    if (amount >= unit) return formatted("{:.1f} {}{}", amount / unit, prefix, suffix);
  return formatted("{} {}", amount, suffix);
}

}  // namespace qfuse
