#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse {

struct FusionInfo {
  std::string_view name;
  std::string_view summary;
};

/// Everything that can be switched off by name.
std::span<const FusionInfo> fusions();

class Switches {
 public:
  Switches() = default;
  /// Takes names of fusions, or "all". Refuses any other name.
  explicit Switches(const std::vector<std::string>& disabled);

  bool allows(std::string_view fusion) const { return !disabled_.contains(fusion); }

 private:
  std::set<std::string_view> disabled_;
};

}  // namespace qfuse
