#pragma once

#include <format>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace qfuse {

/// Every refusal. The message names the file, node or input, and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_error(std::string_view format, std::format_args args);

template <class... Args>
[[noreturn]] void fail(std::format_string<const Args&...> format, const Args&... args) {
  throw_error(format.get(), std::make_format_args(args...));
}

template <class... Args>
void require(bool condition, std::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]]
    throw_error(format.get(), std::make_format_args(args...));
}

/// Runs `work`, and puts `describe()` in front of the message of any Error that it throws.
template <class Describe, class Work>
decltype(auto) in_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(std::string(describe()) + ": " + error.what());
  }
}

}  // namespace qfuse
