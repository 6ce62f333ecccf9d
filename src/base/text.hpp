#pragma once

#include <format>
#include <functional>
#include <string>
#include <string_view>

namespace qfuse {

/// Lets std::format print any of our types that has a `to_string` function.
template <class T>
concept Printable = !std::is_arithmetic_v<T> && requires(const T& value) { to_string(value); };

std::string format_text(std::string_view format, std::format_args args);

/// std::format, compiled once. The standard one costs each file that calls it more than a second.
template <class... Args>
std::string formatted(std::format_string<const Args&...> format, const Args&... args) {
  return format_text(format.get(), std::make_format_args(args...));
}

template <class Range, class Projection = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Projection projection = {}) {
  std::string text;
  std::string_view next;
  for (const auto& item : items) {
    text += formatted("{}{}", next, std::invoke(projection, item));
    next = separator;
  }
  return text;
}

/// "[1, 3, 224, 224]"
template <class Range>
std::string bracketed(const Range& items) {
  return "[" + join(items) + "]";
}

}  // namespace qfuse

template <qfuse::Printable T>
struct std::formatter<T> : std::formatter<std::string_view> {
  auto format(const T& value, auto& context) const {
    return std::formatter<std::string_view>::format(to_string(value), context);
  }
};
