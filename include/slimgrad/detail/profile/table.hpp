#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "slimgrad/detail/profile/text.hpp"

namespace slimgrad::detail::profile {

struct Table {
  using Row = std::vector<std::string>;

  std::string caption;
  std::string alignment;  // For each column, 'l' or 'r'.
  std::vector<Row> rows;  // The first is the heading.

  [[nodiscard]] std::string text() const {
    std::vector<std::size_t> widths(alignment.size());
    for (const Row& row : rows) {
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], character_count(readable(row[i])));
    }
    std::string result = readable(caption) + '\n';
    for (const Row& row : rows) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        const std::string cell = readable(row[i]);
        const std::string padding(widths[i] - character_count(cell), ' ');
        result.append("  ").append(alignment[i] == 'l' ? cell + padding : padding + cell);
      }
      result.erase(result.find_last_not_of(' ') + 1) += '\n';
    }
    return result;
  }

  [[nodiscard]] std::string html() const {
    std::string result = "<table><caption>" + markup(caption) + "</caption>\n";
    for (const Row& row : rows) {
      const char* tag = &row == rows.data() ? "th" : "td";
      result += "<tr>";
      for (std::size_t i = 0; i < row.size(); ++i) {
        result += join({"<", tag, " class=", alignment[i], ">", markup(row[i]), "</", tag, ">"});
      }
      result += "</tr>\n";
    }
    return result + "</table>\n";
  }
};

}  // namespace slimgrad::detail::profile
