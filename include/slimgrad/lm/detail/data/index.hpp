#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/data/csv_records.hpp"
#include "slimgrad/lm/detail/data/json_records.hpp"

namespace slimgrad::lm::detail {

/// All that is held of a record.
struct IndexEntry {
  Extent extent;
  std::uint32_t file = 0;
  // A long text file is several records.
  bool continues = false;
  bool is_continued = false;
};

/// The files of a dataset, and where their records are.
class RecordIndex {
 public:
  std::vector<IndexEntry> entries;
  std::uint64_t digest = 0xCBF29CE484222325;  // FNV-1a of what the records say, however they are stored.

  /// `check` sees each record once, and may throw ValueError.
  RecordIndex(const Path& path, std::vector<std::string> fields, const std::function<void(const Content&)>& check)
      : fields_(std::move(fields)) {
    if (!exists_at(path)) fail<FileError>("'", path.string(), "' is no file or folder");
    for (const Path& file : std::filesystem::is_directory(path) ? files_in(path) : std::vector{path}) {
      const TextFile text(file);
      sources_.push_back({text, syntax_of(text)});
    }
    keep_one_kind();
    for (current_ = 0; current_ < sources_.size(); ++current_) add_file(sources_[current_], check);
    if (entries.empty()) fail<FileError>("'", path.string(), "' has no records");
    entries.shrink_to_fit();
  }

  [[nodiscard]] std::string place(const IndexEntry& entry) const {
    return text_of(sources_[entry.file].file.name, ":", entry.extent.line);
  }

  [[nodiscard]] Content read(const IndexEntry& entry) const {
    const DataFile& source = sources_[entry.file];
    std::string text = source.file.read(entry.extent);
    if (source.syntax == Syntax::Text) return {.text = std::move(text)};
    return content_of(source.syntax == Syntax::Records
                          ? jinja::parse_json(text)
                          : record_of(source.csv, CsvParser::parse(source.csv, text).value_or(Cells())),
                      fields_);
  }

 private:
  enum class Syntax : std::uint8_t { Text, Records, Table };

  struct DataFile {
    TextFile file;
    Syntax syntax;
    CsvFormat csv{};
  };

  /// In the order of their names, with those of its folders. Hidden ones are left out.
  static std::vector<Path> files_in(const Path& folder) try {
    std::vector<Path> files;
    for (auto each = std::filesystem::recursive_directory_iterator(folder); each != end(each); ++each) {
      const std::string name = each->path().filename();
      if (name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini") {
        each.disable_recursion_pending();
      } else if (!each->is_directory()) {
        files.push_back(each->path());
      }
    }
    std::ranges::sort(files);
    return files;
  } catch (const std::filesystem::filesystem_error& error) {
    fail<FileError>("'", error.path1().string(), "' cannot be read: ", error.code().message());
  }

  [[nodiscard]] Syntax syntax_of(const TextFile& file) const {
    const std::string ending = lower_case(file.path.extension().string());
    if (ending == ".csv" || ending == ".tsv") return Syntax::Table;
    if (ending == ".jsonl" || ending == ".json" || ending == ".ndjson" || looks_like_json(file)) return Syntax::Records;
    return looks_like_table(file, fields_) ? Syntax::Table : Syntax::Text;
  }

  /// Plain text beside files of records is usually about them, and not meant to be learnt.
  void keep_one_kind() {
    const auto is_text = [](const DataFile& each) { return each.syntax == Syntax::Text; };
    if (std::ranges::all_of(sources_, is_text)) return;
    std::erase_if(sources_, [&](const DataFile& each) {
      const std::string stem = lower_case(each.file.path.stem().string());
      return is_text(each) && (stem == "readme" || stem == "license" || stem == "licence");
    });
    if (const auto text = std::ranges::find_if(sources_, is_text); text != sources_.end())
      fail<FileError>("'", text->file.name,
                      "' is plain text, in a folder with files of records. Move it away, or make it a record with the "
                      "field 'text'");
  }

  void add_file(DataFile& source, const std::function<void(const Content&)>& check) {
    const TextFile& file = source.file;
    std::uint32_t line = 1;
    const auto add = [&](const Extent& extent, const Value& record) {
      const Content content = content_of(record, fields_);
      if (content.messages.empty() && trimmed(content.text).empty()) return;
      check(content);
      add_entry({extent}, content.messages.empty()
                              ? content.text
                              : jinja::as_text(Value(content.messages)) + jinja::as_text(content.tools));
    };
    try {
      if (source.syntax == Syntax::Text) return add_text(file);
      if (source.syntax == Syntax::Records)
        return scan_json(file, [&](const Extent& extent, const std::string& text) {
          line = extent.line, add(extent, jinja::parse_json(text));
        });
      source.csv = find_header(file, fields_);
      scan_csv(file, source.csv, [&](const Extent& extent, const Cells& cells) {
        line = extent.line, add(extent, record_of(source.csv, cells));
      });
    } catch (const ValueError& error) {
      file.refuse(line, error.what());
    }
  }

  /// A long text is cut before a space between two letters, where tokenizers cut it too.
  void add_text(const TextFile& file) {
    constexpr std::size_t usual_bytes = 256 << 10;
    const auto is_letter = [](int byte) { return (byte >= 'a' && byte <= 'z') || byte >= 0x80; };
    TextFile::Reader reader(file);
    IndexEntry entry{reader.here()};
    std::string text;
    while (reader.peek() >= 0) {
      const bool is_gap =
          text.size() >= usual_bytes && reader.peek() == ' ' && is_letter(static_cast<unsigned char>(text.back()));
      if (is_gap || (text.size() >= 2 * usual_bytes && !is_continuation(static_cast<char>(reader.peek())))) {
        add_entry({reader.since(entry.extent), 0, entry.continues, true}, std::exchange(text, ""));
        entry = {reader.here(), 0, true};
      }
      text += static_cast<char>(reader.get());
    }
    if (entry.continues || !trimmed(text).empty()) add_entry({reader.since(entry.extent), 0, entry.continues}, text);
  }

  void add_entry(IndexEntry entry, const std::string& text) {
    entry.file = current_;
    entries.push_back(entry);
    for (std::size_t i = 0; i <= text.size(); ++i)
      digest = (digest ^ static_cast<unsigned char>(text[i])) * 0x100000001B3;
  }

  std::vector<std::string> fields_;
  std::vector<DataFile> sources_;
  std::uint32_t current_ = 0;  // The file that is being indexed.
};

}  // namespace slimgrad::lm::detail
