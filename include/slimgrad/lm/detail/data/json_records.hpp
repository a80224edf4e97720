#pragma once

// Finds the records of a JSON file without holding it: objects one after another, as in JSONL, or in one list.

#include <concepts>
#include <string>

#include "slimgrad/lm/detail/data/text_file.hpp"

namespace slimgrad::lm::detail {

inline int skip_space(TextFile::Reader& reader) {
  while (reader.peek() == ' ' || reader.peek() == '\t' || reader.peek() == '\n') reader.get();
  return reader.peek();
}

/// Reads up to the bracket that closes the first. A parser checks what lies between.
inline std::string take_object(const TextFile& file, TextFile::Reader& reader) {
  const Extent start = reader.here();
  std::string text;
  bool in_string = false;
  for (int depth = 0; text.empty() || depth > 0;) {
    const int byte = reader.get();
    if (byte < 0) file.refuse(start.line, "the record is not closed before the file ends");
    if (byte == '\n' && in_string)
      file.refuse(start.line, text_of("a string is not closed at the end of line ", reader.line - 1));
    text += static_cast<char>(byte);
    if (in_string && byte == '\\' && reader.peek() >= 0) text += static_cast<char>(reader.get());
    in_string = in_string != (byte == '"');
    if (!in_string) depth += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
    if (text.size() > most_record_bytes)
      file.refuse(start.line,
                  text_of("the record is not closed within the limit of ", most_record_bytes >> 20, " MiB"));
  }
  return text;
}

/// Whether a file of any name starts as JSON records do.
inline bool looks_like_json(const TextFile& file) {
  TextFile::Reader reader(file);
  if (skip_space(reader) == '[') reader.get();
  return skip_space(reader) == '{' && (reader.get(), skip_space(reader) == '"');
}

/// Calls `visit(extent, text)` for each record.
template <std::invocable<const Extent&, const std::string&> Visit>
void scan_json(const TextFile& file, Visit visit) {
  TextFile::Reader reader(file);
  bool in_list = skip_space(reader) == '[';
  if (in_list) reader.get();
  for (int next = skip_space(reader); next >= 0; next = skip_space(reader)) {
    if (next == ',' || (next == ']' && in_list)) {
      in_list = reader.get() == ',' && in_list;
      continue;
    }
    const Extent start = reader.here();
    if (next != '{') file.refuse(start.line, R"(a record must be a JSON object, such as {"text": "..."})");
    const std::string text = take_object(file, reader);
    visit(reader.since(start), text);
  }
  if (in_list) file.refuse(reader.line, "the list of records is not closed before the file ends");
}

}  // namespace slimgrad::lm::detail
