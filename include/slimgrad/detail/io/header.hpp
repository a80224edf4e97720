#pragma once

// A safetensors file is 8 bytes that give the header's length, the header in JSON, and the tensors end to end.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/io/entry.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/io/gguf_reader.hpp"
#include "slimgrad/detail/io/json.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail::io {

/// Throws an error that names the kind of file, for those most often mistaken for safetensors.
[[noreturn]] inline void refuse_other_kind(const InputFile& file, const std::string& start) {
  if (start.starts_with("version https://git-lfs")) {
    file.refuse("is a Git LFS pointer, not the weights; fetch them with 'git lfs pull'");
  }
  if (start.starts_with("PK\3\4") || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    file.refuse("is a pickle or a zip of one, as torch.save writes; convert it with safetensors.torch.save_file");
  }
  if (start.starts_with("lmgg") || start.starts_with("fmgg") || start.starts_with("tjgg"))
    file.refuse("is in a format of ggml's from before GGUF; convert the model again");
  if (start.starts_with("<")) file.refuse("is a web page, not the weights; download them again");
  if (start.size() < 9) file.refuse("is cut off: it has only ", Bytes{start.size()});
  file.refuse("is not a safetensors file: it does not start with a length and a JSON header. Nor is it GGUF");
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

  check_size(entry);
  return entry;
}

inline Header read_header(const Path& path, std::shared_ptr<OpenFiles> open = std::make_shared<OpenFiles>()) {
  const auto file = std::make_shared<const InputFile>(path, std::move(open));
  const std::string start = file->text(0, std::min<std::uint64_t>(file->size(), 32));
  if (start.starts_with("GGUF")) return GgufReader(file).read();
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
  // The format requires every byte of the data to belong to exactly one tensor.
  if (const std::uint64_t spare = file->size() - 8 - length - covered_bytes(*file, header); spare > 0) {
    file->refuse("is damaged: ", Bytes{spare}, " of its data belong to no tensor");
  }
  return header;
}

}  // namespace slimgrad::detail::io
