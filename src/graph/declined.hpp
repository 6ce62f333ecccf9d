#pragma once

#include <string>

namespace qfuse {

/// A fusion whose pattern was there, but which would have been wrong or impossible.
struct Declined {
  std::string fusion;
  std::string node;
  std::string reason;

  bool operator==(const Declined&) const = default;
};

}  // namespace qfuse
