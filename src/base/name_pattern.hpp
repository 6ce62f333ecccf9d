#pragma once

#include <fnmatch.h>

#include <string>

namespace qfuse {

/// The pattern is shell-style, or the name itself, whatever characters that has.
inline bool matches_pattern(const std::string& name, const std::string& pattern) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace qfuse
