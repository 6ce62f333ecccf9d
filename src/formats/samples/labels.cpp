#include "formats/samples/labels.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/files.hpp"
#include "formats/samples/parse.hpp"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> read_lines(const fs::path& path) {
  const MappedFile file(path);
  std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  require(text.find('\0') == std::string_view::npos, "{} is not UTF-8 text", path.string());
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  const std::vector<std::string_view> pieces = split(text, "\n");
  std::vector<std::string> lines(pieces.begin(), pieces.end());
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  require(!lines.empty(), "{} is empty", path.string());
  return lines;
}

std::string_view unquoted(std::string_view field) {
  return field.size() > 1 && field.starts_with('"') && field.ends_with('"') ? field.substr(1, field.size() - 2) : field;
}

/// A line's first two fields. Only the last space separates, because file names have spaces too.
std::pair<std::string_view, std::string_view> file_and_label(std::string_view line) {
  for (const char* separator : {"\t", ","})
    if (const std::vector<std::string_view> fields = split(line, separator); fields.size() > 1)
      return {unquoted(fields[0]), unquoted(fields[1])};
  const size_t space = line.rfind(' ');
  require(space != std::string_view::npos, "expected a file name and a class, not '{}'", line);
  return {trim(line.substr(0, space)), line.substr(space + 1)};
}

/// The label of the longest ending of `path` that is listed, so a list may spell files from any folder above them.
const std::string* find_label(const std::map<fs::path, std::string>& listed, fs::path path) {
  path = fs::absolute(path).lexically_normal();
  for (; !path.empty(); path = path.lexically_relative(*path.begin())) {
    if (const auto entry = listed.find(path); entry != listed.end()) return &entry->second;
    if (!path.has_parent_path()) break;
  }
  return nullptr;
}

std::map<std::string_view, int64_t> index_by_name(std::span<const std::string> class_names) {
  constexpr int64_t ambiguous = -1;
  std::map<std::string_view, int64_t> indices;
  const auto add = [](auto& map, std::string_view name, int64_t index) {
    if (!map.emplace(name, index).second) map[name] = ambiguous;
  };
  std::map<std::string_view, int64_t> first_words;
  for (int64_t index = 0; index < std::ssize(class_names); ++index) {
    const std::string_view name = class_names[index];
    add(indices, name, index);
    add(first_words, name.substr(0, name.find_first_of(" \t,")), index);
  }
  indices.merge(first_words);
  std::erase_if(indices, [](const auto& entry) { return entry.second == ambiguous; });
  return indices;
}

}  // namespace

std::vector<std::string> read_class_names(const fs::path& path) { return read_lines(path); }

std::vector<std::string> labels_from_list(const fs::path& list, std::span<const SampleFile> files) {
  const std::vector<std::string> lines = read_lines(list);
  std::map<fs::path, std::string> listed;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty()) continue;
    in_context([&] { return formatted("{}, line {}", list.string(), i + 1); },
               [&] {
                 const auto [file, label] = file_and_label(lines[i]);
                 const std::string& known = listed.emplace(fs::path(file).lexically_normal(), label).first->second;
                 require(known == label, "{} has the classes {} and {}", file, known, label);
               });
  }
  std::vector<std::string> labels;
  for (const SampleFile& file : files) {
    const std::string* label = find_label(listed, file.path);
    require(label != nullptr, "{} has no line for {}", list.string(), file.relative.string());
    labels.push_back(*label);
  }
  return labels;
}

std::vector<std::string> labels_from_folders(std::span<const SampleFile> files) {
  std::vector<std::string> labels;
  for (const SampleFile& file : files) {
    if (!file.relative.has_parent_path()) return {};
    labels.push_back(file.relative.begin()->string());
  }
  return labels;
}

std::vector<int64_t> class_indices(std::span<const std::string> labels, int64_t class_count,
                                   std::span<const std::string> class_names) {
  std::map<std::string_view, int64_t> by_name = index_by_name(class_names);
  const auto is_number = [](std::string_view label) { return to_number<int64_t>(label).has_value(); };
  if (class_names.empty() && !std::ranges::all_of(labels, is_number)) {
    const std::set<std::string_view> sorted(labels.begin(), labels.end());
    require(
        std::ssize(sorted) == class_count,
        "the data names {} classes, such as '{}', and the model has {}; pass --classes with the model's class names",
        sorted.size(), labels.front(), class_count);
    for (const std::string_view name : sorted) by_name.emplace(name, std::ssize(by_name));
  }
  std::vector<int64_t> indices;
  for (const std::string& label : labels) {
    const auto named = by_name.find(label);
    const std::optional<int64_t> index = named != by_name.end() ? named->second : to_number<int64_t>(label);
    require(index.has_value(), "'{}' does not name exactly one of the model's classes", label);
    require(*index >= 0 && *index < class_count, "there is no class {}: the model's go from 0 to {}", *index,
            class_count - 1);
    indices.push_back(*index);
  }
  return indices;
}

}  // namespace qfuse
