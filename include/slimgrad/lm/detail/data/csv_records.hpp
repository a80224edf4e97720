#pragma once

// CSV files, through libcsv. The header may come after a title, and it decides the separator.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <csv.h>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/data/layout.hpp"
#include "slimgrad/lm/detail/data/text_file.hpp"

namespace slimgrad::lm::detail {

using Cells = std::vector<std::string>;

struct CsvFormat {
  char separator = ',';
  bool trims = false;  // Spaces around a cell are not part of it, if they are not in the header.
  Cells columns{};
  std::uint32_t header_line = 0;
};

class CsvParser {
 public:
  explicit CsvParser(const CsvFormat& format) {
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, format.separator);
    csv_set_blk_size(&parser_, 1 << 16);
    if (!format.trims) csv_set_space_func(&parser_, [](unsigned char) { return 0; });
  }

  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser() { csv_free(&parser_); }

  /// Takes a line with its LF, or a whole row. False if its quotes are wrong.
  bool feed(std::string_view text) {
    return csv_parse(&parser_, text.data(), text.size(), on_cell, on_row, this) == text.size();
  }
  bool finish() { return csv_fini(&parser_, on_cell, on_row, this) == 0; }

  /// The row that has been completed, if one has.
  std::optional<Cells> take() { return std::exchange(row_, std::nullopt); }

  static std::optional<Cells> parse(const CsvFormat& format, std::string_view row) {
    CsvParser parser(format);
    return parser.feed(row) && parser.finish() ? parser.take() : std::nullopt;
  }

 private:
  static constexpr std::size_t most_cells = 1 << 15;

  static void on_cell(void* data, std::size_t bytes, void* self) {
    Cells& cells = static_cast<CsvParser*>(self)->cells_;
    // Further cells go into the last, so that a row of nothing but separators takes little memory.
    if (cells.size() < most_cells) cells.emplace_back();
    if (bytes > 0) cells.back().append(static_cast<const char*>(data), bytes);
  }

  static void on_row(int /*terminator*/, void* self) {
    auto& parser = *static_cast<CsvParser*>(self);
    parser.row_ = std::exchange(parser.cells_, {});
  }

  csv_parser parser_{};
  Cells cells_;
  std::optional<Cells> row_;
};

/// With its LF. It is empty at the end of the file.
inline std::string take_line(TextFile::Reader& reader, const Extent& start) {
  std::string line;
  while (reader.peek() >= 0 && !line.ends_with('\n')) {
    line += static_cast<char>(reader.get());
    if (line.size() % 4096 == 0) (void)reader.since(start);
  }
  return line;
}

inline bool is_blank(const Cells& cells, std::size_t from = 0) {
  return from >= cells.size() || std::all_of(cells.begin() + static_cast<std::ptrdiff_t>(from), cells.end(),
                                             [](const std::string& cell) { return trimmed(cell).empty(); });
}

/// A line read as a header.
struct Header {
  CsvFormat format;
  bool fits = false;
  bool is_text = false;  // It fits only by a column `text`, which a title or a sentence might too.
};

/// With the separator that fits a layout, or else any, and gives the most cells.
inline Header as_header(const std::string& line, std::uint32_t number, const std::vector<std::string>& chosen) {
  constexpr char whole_lines = '\0';  // No text has it, so there is one column.
  Header best;
  for (const char separator : {whole_lines, ',', ';', '\t', '|'}) {
    CsvFormat format{separator, true, {}, number};
    format.columns = CsvParser::parse(format, line).value_or(Cells());
    format.trims = CsvParser::parse({separator}, line) != format.columns;
    Fields fields(Value(format.columns, std::vector(format.columns.size(), Value(true))));
    fields.keep_only(chosen);
    const std::vector<Layout> layouts = layouts_of(fields, chosen);
    if (std::pair(!layouts.empty(), format.columns.size()) > std::pair(best.fits, best.format.columns.size()))
      best = {format, !layouts.empty(), layouts.size() == 1 && layouts[0].answer == "text"};
  }
  return best;
}

/// Whether a file of any name starts with a header, as a spreadsheet's "Unicode Text" does.
inline bool looks_like_table(const TextFile& file, const std::vector<std::string>& chosen) {
  TextFile::Reader reader(file);
  std::string line;
  while (reader.peek() >= 0 && reader.peek() != '\n' && line.size() < 1024) line += static_cast<char>(reader.get());
  const Header header = as_header(line, 1, chosen);
  return reader.peek() == '\n' && header.fits && header.format.columns.size() > 1 &&
         (!header.is_text || header.format.separator == '\t');
}

/// The header is the first of the first 20 rows that fits a layout.
inline CsvFormat find_header(const TextFile& file, const std::vector<std::string>& chosen) {
  Header found;
  CsvFormat widest;
  TextFile::Reader reader(file);
  for (int seen = 0; seen < 20 && reader.peek() >= 0;) {
    const Extent start = reader.here();
    const std::string line = take_line(reader, start);
    if (line.find_first_not_of(" \t\n,;") == std::string::npos) continue;
    ++seen;
    const Header header = as_header(line, start.line, chosen);
    if (header.fits && !header.is_text) return header.format;
    if (found.fits) break;
    found = header;
    if (widest.columns.size() < 2 && header.format.columns.size() > widest.columns.size()) widest = header.format;
  }
  if (found.fits) return found.format;
  file.refuse(std::max(widest.header_line, 1U),
              "the columns are " + (widest.columns.empty() ? "none" : listed(widest.columns)) +
                  ", which fit no layout. A header needs 'text', 'messages', 'prompt' and 'completion', or "
                  "'instruction' and 'output'; the option fields names the ones to use");
}

inline Value record_of(const CsvFormat& format, const Cells& cells) {
  if (!is_blank(cells, format.columns.size()))
    fail<ValueError>("the row has ", cells.size(), " cells but the header has ", format.columns.size(),
                     "; a cell with the separator in it needs quotes");
  std::vector<Value> items(format.columns.size(), Value(std::string()));
  for (std::size_t i = 0; i < std::min(cells.size(), items.size()); ++i) items[i] = Value(cells[i]);
  return {format.columns, std::move(items)};
}

/// Calls `visit(extent, cells)` for each row below the header that is not blank or the header again.
template <std::invocable<const Extent&, const Cells&> Visit>
void scan_csv(const TextFile& file, const CsvFormat& format, Visit visit) {
  TextFile::Reader reader(file);
  while (reader.line <= format.header_line && reader.get() >= 0) {
  }
  CsvParser parser(format);
  Extent start = reader.here();
  for (bool is_open = false; reader.peek() >= 0;) {
    const std::string line = take_line(reader, start);
    if (!parser.feed(line) || (reader.peek() < 0 && !parser.finish()))
      file.refuse(start.line,
                  "the row's quotes are wrong. A cell with a quote in it must be in quotes, with that quote doubled");
    const std::optional<Cells> cells = parser.take();
    const Extent extent = reader.since(start);
    if (cells && !is_blank(*cells) && *cells != format.columns) visit(extent, *cells);
    is_open = !cells && (is_open || !trimmed(line).empty());
    if (!is_open) start = reader.here();
  }
}

}  // namespace slimgrad::lm::detail
