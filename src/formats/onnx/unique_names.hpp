#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include "base/text.hpp"

namespace qfuse::onnx {

/// Hands out each name once.
class UniqueNames {
 public:
  /// Keeps made-up names away from one that may be asked for later.
  void reserve(std::string_view name) { reserved_.emplace(name); }

  /// `wish` if it is free and not empty, and else a name made up from it or from `fallback`.
  std::string take(const std::string& wish, const std::string& fallback = "value") {
    if (!wish.empty() && taken_.insert(wish).second) return wish;
    const std::string& stem = wish.empty() ? fallback : wish;
    std::string name = stem;
    while (reserved_.contains(name) || !taken_.insert(name).second) name = formatted("{}_{}", stem, ++suffixes_[stem]);
    return name;
  }

 private:
  std::unordered_set<std::string> reserved_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> suffixes_;
};

}  // namespace qfuse::onnx
