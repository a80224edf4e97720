#pragma once

// A safetensors file is 8 bytes that give the header's length, the header in JSON, and the tensors end to end.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/io/json.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail::io {

struct Entry {
  std::shared_ptr<const InputFile> file;
  std::string name;
  std::string format;
  std::vector<std::uint64_t> lengths;
  std::uint64_t begin = 0;  // In the file.
  std::uint64_t end = 0;

  /// Throws for a dtype or a rank that slimgrad cannot hold. That is checked only here, so a file may have such entries
  /// if they are ignored.
  [[nodiscard]] CopySource source() const {
    const Encoding* known = find_encoding(format);
    if (known == nullptr) {
      file->refuse("has '", name, "' as ", format, ", which cannot be read; F16, BF16, F32, F64 and integers can");
    }
    if (lengths.size() > max_rank)
      file->refuse("has '", name, "' with ", lengths.size(), " axes but the most is ", max_rank);
    return {known, Shape(lengths), [file = file, begin = begin](std::size_t offset, std::size_t bytes, char* to) {
              file->read(begin + offset, bytes, to);
            }};
  }
};

inline StagedCopy staging_for(Index largest) { return {allocator<Cpu>(), "file", largest}; }

struct Header {
  std::map<std::string, Entry> entries;
  Strings metadata;
};

/// Throws an error that names the kind of file, for those most often mistaken for safetensors.
[[noreturn]] inline void refuse_other_kind(const InputFile& file, const std::string& start) {
  if (start.starts_with("version https://git-lfs")) {
    file.refuse("is a Git LFS pointer, not the weights; fetch them with 'git lfs pull'");
  }
  if (start.starts_with("PK\3\4") || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    file.refuse("is a pickle or a zip of one, as torch.save writes; convert it with safetensors.torch.save_file");
  }
  if (start.starts_with("GGUF")) file.refuse("is a GGUF file, but must be a safetensors file");
  if (start.starts_with("<")) file.refuse("is a web page, not the weights; download them again");
  if (start.size() < 9) file.refuse("is cut off: it has only ", Bytes{start.size()});
  file.refuse("is not a safetensors file: it does not start with a length and a JSON header");
}

inline Entry read_entry(const std::shared_ptr<const InputFile>& file, const std::string& name, const Json& fields,
                        std::uint64_t data_start) {
  const Json& format = member(fields, "dtype");
  const Json& shape = member(fields, "shape");
  const Json& offsets = member(fields, "data_offsets");
  if (!format.is_string() || !is_list_of_counts(shape) || !is_list_of_counts(offsets) || offsets.size() != 2) {
    file->refuse("is damaged: '", name, "' needs a dtype, a shape and two data_offsets, with whole numbers from 0 on");
  }
  Entry entry{file, name, format.get<std::string>(), shape.get<std::vector<std::uint64_t>>()};
  const auto begin = offsets[0].get<std::uint64_t>();
  const auto end = offsets[1].get<std::uint64_t>();
  if (begin > end) file->refuse("is damaged: '", name, "' has offsets ", begin, " to ", end, ", which run backwards");
  if (end > file->size() - data_start) {
    file->refuse("is cut off or damaged: '", name, "' has offsets up to ", end, " but the data has only ",
                 Bytes{file->size() - data_start});
  }
  entry.begin = data_start + begin;
  entry.end = data_start + end;

  std::uint64_t elements = 1;
  for (const std::uint64_t length : entry.lengths) {
    if (__builtin_mul_overflow(elements, std::max<std::uint64_t>(length, 1), &elements) || elements > max_elements) {
      file->refuse("is damaged: the shape of '", name, "' overflows; a tensor has at most ", max_elements, " elements");
    }
  }
  if (std::count(entry.lengths.begin(), entry.lengths.end(), 0) > 0) elements = 0;
  if (const Encoding* known = find_encoding(entry.format); known != nullptr && elements * known->size != end - begin) {
    file->refuse("is damaged: '", name, "' has ", elements, " elements of ", entry.format, " but offsets for ",
                 Bytes{end - begin});
  }
  return entry;
}

/// The format requires every byte of the data to belong to exactly one tensor.
inline void check_coverage(const InputFile& file, const Header& header, std::uint64_t data_start) {
  std::vector<const Entry*> sorted;
  for (const auto& [name, entry] : header.entries) {
    if (entry.begin < entry.end) sorted.push_back(&entry);
  }
  std::sort(sorted.begin(), sorted.end(),
            [](const Entry* a, const Entry* b) { return std::tie(a->begin, a->name) < std::tie(b->begin, b->name); });
  std::uint64_t covered = 0;
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    if (i > 0 && sorted[i]->begin < sorted[i - 1]->end) {
      file.refuse("is damaged: '", sorted[i - 1]->name, "' and '", sorted[i]->name, "' overlap");
    }
    covered += sorted[i]->end - sorted[i]->begin;
  }
  if (const std::uint64_t spare = file.size() - data_start - covered; spare > 0) {
    file.refuse("is damaged: ", Bytes{spare}, " of its data belong to no tensor");
  }
}

inline Header read_header(const Path& path, std::shared_ptr<OpenFile> open = std::make_shared<OpenFile>()) {
  const auto file = std::make_shared<const InputFile>(path, std::move(open));
  const std::string start = file->text(0, std::min<std::uint64_t>(file->size(), 32));
  // A length can look like the start of any other kind of file, so the header is looked for first.
  if (start.size() < 9 || start[8] != '{') refuse_other_kind(*file, start);
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), 8);
  if (length <= most_json_bytes && length > file->size() - 8) {
    file->refuse("is cut off: its header needs ", Bytes{length}, " but only ", file->size() - 8, " follow");
  }

  Header header;
  const Json object = read_object(*file, "header", 8, length);
  for (const auto& [name, fields] : object.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") {
      header.entries.emplace(name, read_entry(file, name, fields, 8 + length));
    } else if (fields.is_object() && holds_strings(fields)) {
      header.metadata = fields.get<Strings>();
    } else if (!fields.is_null()) {
      file->refuse("is damaged: its __metadata__ must map names to strings");
    }
  }
  check_coverage(*file, header, 8 + length);
  return header;
}

}  // namespace slimgrad::detail::io
