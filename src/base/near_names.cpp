#include "base/near_names.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace qfuse {
namespace {

/// The fewest edits, case aside, that turn `name` into some part of `text`. Exporters add long prefixes and suffixes.
size_t edits_to_part(std::string_view name, std::string_view text) {
  std::vector<size_t> edits(name.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  size_t fewest = name.size();
  for (const unsigned char letter : text) {
    size_t diagonal = 0;
    for (size_t i = 1; i < edits.size(); ++i) {
      const size_t change = std::tolower(letter) == std::tolower(static_cast<unsigned char>(name[i - 1])) ? 0 : 1;
      diagonal = std::exchange(edits[i], std::min({diagonal + change, edits[i - 1] + 1, edits[i] + 1}));
    }
    fewest = std::min(fewest, edits.back());
  }
  return fewest;
}

}  // namespace

std::string suggest_near(std::string_view name, std::span<const std::string> known) {
  constexpr size_t most_shown = 5;
  constexpr size_t longest_compared = 256;
  name = name.substr(0, longest_compared);
  std::set<std::tuple<size_t, size_t, std::string_view>> nearest;
  for (const std::string& other : known) {
    const size_t edits = edits_to_part(name, other);
    if (edits <= name.size() / 3) nearest.emplace(edits, other.size(), other);
    if (nearest.size() > most_shown) nearest.erase(std::prev(nearest.end()));
  }
  const auto quote = [](const auto& entry) { return formatted("'{}'", std::get<std::string_view>(entry)); };
  return nearest.empty() ? "" : formatted("; did you mean {}?", join(nearest, ", ", quote));
}

}  // namespace qfuse
