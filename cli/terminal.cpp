#include "terminal.hpp"

#include <algorithm>
#include <cstdio>

#include "api/printable.hpp"

namespace qfuse::cli {

void print_verbatim(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_line(std::string_view line) { print_verbatim(printable(line) + "\n"); }

void print_error(std::string_view message) { std::fprintf(stderr, "qfuse: error: %s\n", printable(message).c_str()); }

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::print() const {
  std::vector<size_t> widths(alignments_.size(), 1);
  for (const std::vector<std::string>& row : rows_)
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line +=
          alignments_[i] == 'r' ? formatted("  {:>{}}", row[i], widths[i]) : formatted("  {:<{}}", row[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(line);
  }
}

}  // namespace qfuse::cli
