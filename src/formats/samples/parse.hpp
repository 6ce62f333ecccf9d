#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace qfuse {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const size_t first = text.find_first_not_of(blank);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blank) - first + 1);
}

/// The trimmed pieces between separators. A separator at the very end starts no further piece.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    pieces.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

/// The number that all of `text` spells, if it does.
template <class T>
std::optional<T> to_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

/// "1, 3, 224" or "224x224"
template <class T>
std::vector<T> parse_list(std::string_view text) {
  std::vector<T> numbers;
  for (const std::string_view piece : split(trim(text), ",x")) {
    const std::optional<T> number = to_number<T>(piece);
    require(number.has_value(), "'{}' is not a {}", piece, std::is_integral_v<T> ? "whole number" : "number");
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace qfuse
