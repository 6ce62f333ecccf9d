#pragma once

#include <string>
#include <string_view>

#include "api/printable.hpp"
#include "base/text.hpp"

namespace qfuse {

/// Markup. Text becomes part of it only through `html`, which escapes it.
struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

inline std::string_view as_markup(const Html& part) { return part.markup; }

template <class Number>
  requires std::is_arithmetic_v<Number>
Number as_markup(Number number) {
  return number;
}

inline std::string as_markup(std::string_view text) {
  std::string markup;
  for (const char letter : printable(text))
    markup += std::string_view("&<>\"'").find(letter) == std::string_view::npos ? std::string(1, letter)
                                                                                : formatted("&#{};", int{letter});
  return markup;
}

/// Like `formatted`, but arguments that are text are escaped.
template <class... Args>
Html html(std::format_string<const decltype(as_markup(std::declval<const Args&>()))&...> format, const Args&... args) {
  return {formatted(format, as_markup(args)...)};
}

}  // namespace qfuse
