#pragma once

#include <format>
#include <string>
#include <string_view>
#include <vector>
#include "base/text.hpp"

namespace qfuse::cli {

/// Writes text that is known to be safe, as it is, to standard output.
void print_verbatim(std::string_view text);

/// Writes one line to standard output. Control characters in it are spelled out.
void print_line(std::string_view line = {});

template <class... Args>
void print(std::format_string<const Args&...> format, const Args&... args) {
  print_line(formatted(format, args...));
}

void print_error(std::string_view message);

/// Rows of cells, printed in aligned columns.
class Table {
 public:
  /// One letter for each column: 'l' aligns it left, 'r' right.
  explicit Table(std::string_view alignments) : alignments_(alignments) {}

  void add(std::vector<std::string> cells);
  void print() const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace qfuse::cli
