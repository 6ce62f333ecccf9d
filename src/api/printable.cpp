#include "api/printable.hpp"

#include <utf8_range.h>
#include "base/text.hpp"

namespace qfuse {

std::string printable(std::string_view text) {
  std::string result;
  size_t valid_until = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= valid_until) valid_until = i + utf8_range_ValidPrefix(text.data() + i, text.size() - i);
    const auto byte = static_cast<unsigned char>(text[i]);
    // The controls from U+0080 to U+009F take two bytes. Without the first, the second is invalid.
    if (i < valid_until && byte == 0xC2 && static_cast<unsigned char>(text[i + 1]) < 0xA0) {
      result += formatted("\\xc2\\x{:02x}", static_cast<unsigned char>(text[++i]));
    } else if (i >= valid_until || byte < 0x20 || byte == 0x7F) {
      result += formatted("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace qfuse
