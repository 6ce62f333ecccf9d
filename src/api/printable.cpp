#include "api/printable.hpp"

#include <utf8_range.h>
#include "base/text.hpp"

namespace qfuse {
namespace {

/// The bytes of the control character that valid text starts with, or 0.
size_t control_size(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x20 || byte(0) == 0x7F) return 1;
  if (byte(0) == 0xC2 && byte(1) < 0xA0) return 2;
  if (byte(0) != 0xE2) return 0;
  // These change the direction of all the text after them.
  const int code = 0x2000 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F);
  return (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069) ? 3 : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  size_t valid_until = 0;
  size_t control_until = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= valid_until) valid_until = i + utf8_range_ValidPrefix(text.data() + i, text.size() - i);
    if (i >= control_until) control_until = i + (i < valid_until ? control_size(text.substr(i)) : 1);
    if (i < control_until)
      result += formatted("\\x{:02x}", static_cast<unsigned char>(text[i]));
    else
      result += text[i];
  }
  return result;
}

}  // namespace qfuse
