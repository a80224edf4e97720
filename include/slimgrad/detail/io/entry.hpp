#pragma once

// The tensors of a file, whatever its format.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/io/input_file.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail::io {

/// Stands in a checkpoint for a frozen weight that is in another file.
struct BaseReference {
  std::string path;
  std::string tensor;
  bool transposed = false;
  std::uint64_t digest = 0;
  bool lazy = false;
  // What the model had made of it.
  Type type = Type::Float;
  std::optional<Format> quantized = std::nullopt;
};

struct Entry {
  std::shared_ptr<const InputFile> file;
  std::string name;
  std::string format;
  std::vector<std::uint64_t> lengths;
  std::uint64_t begin = 0;  // In the file.
  std::uint64_t end = 0;
  bool keeps_format = false;                         // It was quantised, whatever its format is.
  std::optional<BaseReference> base = std::nullopt;  // If set, the rest means nothing.
  std::vector<Entry> parts{};  // If there are any, it is these stacked, and has no offsets of its own.

  [[nodiscard]] Shape shape() const {
    if (lengths.size() > max_rank)
      file->refuse("has '", name, "' with ", lengths.size(), " axes but the most is ", max_rank);
    return Shape(lengths);
  }

  /// Throws for a dtype or a rank that slimgrad cannot hold. That is checked only here, so a file may have such entries
  /// if they are ignored.
  [[nodiscard]] CopySource source() const {
    const Encoding* known = find_encoding(format);
    if (known == nullptr) {
      file->refuse("has '", name, "' as ", format, ", which cannot be read; F16, BF16, F32, F64, integers, ",
                   "Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K can");
    }
    if (!parts.empty()) {
      return {known, shape(), [all = parts](std::size_t offset, std::size_t bytes, char* to) {
                const std::size_t each = all[0].end - all[0].begin;
                for (std::size_t done = 0, some = 0; done < bytes; done += some, offset += some) {
                  const Entry& part = all[offset / each];
                  some = std::min(bytes - done, each - offset % each);
                  part.file->read(part.begin + offset % each, some, to + done);
                }
              }};
    }
    return {known, shape(), [file = file, begin = begin](std::size_t offset, std::size_t bytes, char* to) {
              file->read(begin + offset, bytes, to);
            }};
  }
};

inline StagedCopy staging_for(Index largest) { return {allocator<Cpu>(), "file", largest}; }

struct Header {
  std::map<std::string, Entry> entries;
  Strings metadata;
};

/// The bytes that the entry's shape and format call for, if the format is known.
inline std::optional<std::uint64_t> expected_bytes(const Entry& entry) {
  std::uint64_t elements = 1;
  for (const std::uint64_t length : entry.lengths) {
    if (SLIMGRAD_OVERFLOWS(mul, elements, std::max<std::uint64_t>(length, 1), &elements) || elements > max_elements) {
      entry.file->refuse("is damaged: the shape of '", entry.name, "' overflows; a tensor has at most ", max_elements,
                         " elements");
    }
  }
  const Encoding* const known = find_encoding(entry.format);
  if (known == nullptr) return std::nullopt;
  if (const std::uint64_t row = entry.lengths.empty() ? 1 : entry.lengths.back(); row % known->block() != 0) {
    entry.file->refuse("is damaged: '", entry.name, "' has rows of ", row, ", which are not whole ", entry.format,
                       " blocks of ", known->block());
  }
  return std::count(entry.lengths.begin(), entry.lengths.end(), 0) > 0 ? 0 : known->bytes(static_cast<Index>(elements));
}

inline void check_size(const Entry& entry) {
  if (const std::optional<std::uint64_t> bytes = expected_bytes(entry); bytes && *bytes != entry.end - entry.begin) {
    const Encoding& known = *find_encoding(entry.format);
    entry.file->refuse("is damaged: '", entry.name, "' has ", *bytes / known.size * known.block(), " elements of ",
                       entry.format, " but offsets for ", Bytes{entry.end - entry.begin});
  }
}

/// Throws if two tensors overlap, and returns the bytes that they cover.
inline std::uint64_t covered_bytes(const InputFile& file, const Header& header) {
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
  return covered;
}

}  // namespace slimgrad::detail::io
