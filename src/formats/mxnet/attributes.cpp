#include "formats/mxnet/attributes.hpp"

#include <cmath>

#include "formats/samples/parse.hpp"

namespace qfuse::mxnet {
namespace {

bool is_harmless(std::string_view name) {
  // These also come after an input's name: "weight_lr_mult".
  constexpr std::string_view notes[] = {"ctx_group",       "lr_mult",      "wd_mult",
                                        "force_mirroring", "mirror_stage", "profiler_scope"};
  constexpr std::string_view settings[] = {"ctx",      "cudnn_off", "cudnn_tune",  "mkldnn_off",
                                           "momentum", "num_args",  "sparse_grad", "workspace"};
  return (name.starts_with("__") && name.ends_with("__")) || std::ranges::count(settings, name) > 0 ||
         std::ranges::any_of(notes, [&](std::string_view note) { return name.ends_with(note); });
}

/// A bare number is a tuple of one.
std::string_view without_brackets(std::string_view text) {
  const bool enclosed =
      (text.starts_with('(') && text.ends_with(')')) || (text.starts_with('[') && text.ends_with(']'));
  return enclosed ? trim(text.substr(1, text.size() - 2)) : text;
}

template <class T>
T parse(std::string_view text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return std::string(text);
  } else if constexpr (std::is_same_v<T, bool>) {
    std::string lower(text);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    require(lower == "true" || lower == "1" || lower == "false" || lower == "0", "'{}' is not True or False", text);
    return lower == "true" || lower == "1";
  } else if constexpr (std::is_same_v<T, DType>) {
    for (int code = 0; code <= static_cast<int>(DType::boolean); ++code)
      if (to_string(static_cast<DType>(code)) == text) return static_cast<DType>(code);
    fail("'{}' is not an element type", text);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    // Python 2 wrote "3L".
    const std::optional<T> number = to_number<T>(text.ends_with('L') ? text.substr(0, text.size() - 1) : text);
    require(number.has_value(), "'{}' is not a whole number", text);
    return *number;
  } else if constexpr (std::is_floating_point_v<T>) {
    if (text == "True" || text == "False") return text == "True";
    const std::optional<double> number = to_number<double>(text);
    return static_cast<T>(number ? *number
                                 : static_cast<double>(in_context([] { return "it must be a number"; },
                                                                  [&] { return parse<int64_t>(text); })));
  } else if constexpr (std::is_same_v<T, std::optional<int64_t>>) {
    return text == "None" ? T() : parse<int64_t>(text);
  } else {
    T elements;
    for (const std::string_view piece : split(without_brackets(text), ","))
      elements.push_back(parse<typename T::value_type>(piece));
    return elements;
  }
}

}  // namespace

template <class T>
std::optional<T> Attributes::find(std::string_view name) {
  const auto found = texts_.find(name);
  if (found == texts_.end()) return std::nullopt;
  read_.emplace(name);
  const std::string_view text = trim(found->second);
  if (text == "None" || without_brackets(text).empty()) return std::nullopt;
  return in_context([&] { return formatted("the attribute {}", name); }, [&] { return parse<T>(text); });
}

template std::optional<bool> Attributes::find(std::string_view);
template std::optional<int64_t> Attributes::find(std::string_view);
template std::optional<float> Attributes::find(std::string_view);
template std::optional<double> Attributes::find(std::string_view);
template std::optional<std::string> Attributes::find(std::string_view);
template std::optional<DType> Attributes::find(std::string_view);
template std::optional<Shape> Attributes::find(std::string_view);
template std::optional<std::vector<float>> Attributes::find(std::string_view);
template std::optional<Bounds> Attributes::find(std::string_view);

std::string Attributes::choice(std::string_view name, std::initializer_list<std::string_view> allowed) {
  std::string value = get<std::string>(name, std::string(*allowed.begin()));
  if (std::ranges::count(allowed, value) == 0)
    fail("the attribute {}={} is not supported, only {}", name, value, join(allowed));
  return value;
}

void Attributes::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_.emplace(name);
}

AttributeTexts Attributes::take_unread() {
  AttributeTexts unread;
  for (const auto& [name, text] : texts_)
    if (read_.insert(name).second) unread.emplace(name, text);
  return unread;
}

void Attributes::require_all_read() {
  for (const auto& [name, text] : take_unread())
    require(is_harmless(name), "the attribute {}={} is not supported", name, text);
}

}  // namespace qfuse::mxnet
