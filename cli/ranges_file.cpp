#include "ranges_file.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"

namespace qfuse::cli {
namespace {

using nlohmann::json;

NamedRanges parse_ranges(std::string_view text) {
  const json whole = json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(whole.is_object(), R"(it is not a JSON object such as {{"name": [min, max]}})");
  const bool is_report = whole.contains("ranges") && whole["ranges"].is_object();
  NamedRanges ranges;
  for (const auto& [name, range] : (is_report ? whole["ranges"] : whole).items()) {
    require(range.is_array() && range.size() == 2 && range[0].is_number() && range[1].is_number(),
            "the range of '{}' is not two numbers, [min, max]", name);
    ranges[name] = {range[0].get<float>(), range[1].get<float>()};
  }
  return ranges;
}

}  // namespace

NamedRanges read_ranges(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  return in_context([&] { return path.string(); }, [&] { return parse_ranges(text); });
}

}  // namespace qfuse::cli
