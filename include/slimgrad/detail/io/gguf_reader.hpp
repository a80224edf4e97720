#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "slimgrad/detail/io/entry.hpp"
#include "slimgrad/detail/io/gguf_format.hpp"
#include "slimgrad/detail/io/json.hpp"

namespace slimgrad::detail::io {

class GgufReader {
 public:
  explicit GgufReader(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {}

  /// The Header has only the metadata that are strings. `all` gets every one.
  Header read(slimgrad::io::Metadata* all = nullptr) {
    skip(4);
    const auto version = next<std::uint32_t>();
    if (version != 0 && (version & 0xFFFFU) == 0)
      file_->refuse("is a big-endian GGUF file; convert it with gguf-convert-endian");
    if (version < 2 || version > gguf::version)
      file_->refuse("is GGUF of version ", version, " but only 2 and 3 can be read");
    const std::uint64_t tensors = count_of(24);
    Header header;
    read_metadata(header, all);
    for (std::uint64_t i = 0; i < tensors; ++i) {
      const Entry entry = next_entry();
      if (!header.entries.emplace(entry.name, entry).second)
        file_->refuse("is damaged: it has the tensor '", entry.name, "' twice");
    }
    const std::uint64_t start = std::min(file_->size(), (position_ + alignment_ - 1) / alignment_ * alignment_);
    for (auto& [name, entry] : header.entries) {
      const std::uint64_t bytes = expected_bytes(entry).value_or(0);
      if (entry.begin % alignment_ != 0)
        file_->refuse("is damaged: the offset of '", name, "' is not a multiple of ", alignment_);
      if (entry.begin > file_->size() - start || bytes > file_->size() - start - entry.begin) {
        file_->refuse("is cut off or damaged: '", name, "' has ", Bytes{bytes}, " at offset ", entry.begin,
                      " but the data has only ", Bytes{file_->size() - start});
      }
      entry.begin += start;
      entry.end = entry.begin + bytes;
    }
    covered_bytes(*file_, header);
    return header;
  }

 private:
  using Value = slimgrad::io::MetadataValue;

  /// Throws unless that many more items could be in the header.
  void require_room(std::uint64_t count, std::uint64_t item_bytes) const {
    if (count > (file_->size() - position_) / item_bytes)
      file_->refuse("is cut off or damaged: its header goes on past the end, from byte ", position_);
    if (position_ + count * item_bytes > most_json_bytes)
      file_->refuse("is refused: its header is longer than the limit of ", Bytes{most_json_bytes});
  }

  void skip(std::uint64_t bytes) {
    require_room(bytes, 1);
    position_ += bytes;
  }

  /// The bytes are valid until the next call.
  const char* take(std::size_t bytes) {
    const std::uint64_t start = position_;
    skip(bytes);
    if (position_ > buffered_from_ + buffer_.size()) {
      buffer_ =
          file_->text(start, std::min<std::uint64_t>(std::max<std::size_t>(bytes, 64 << 10), file_->size() - start));
      buffered_from_ = start;
    }
    return buffer_.data() + (start - buffered_from_);
  }

  template <std::copyable T>
  T next() {
    if constexpr (std::same_as<T, std::string>) {
      const std::uint64_t length = count_of(1);
      return {take(length), length};
    } else if constexpr (std::same_as<T, bool>) {
      return *take(1) != 0;
    } else {
      return read_unaligned<T>(reinterpret_cast<const std::uint8_t*>(take(sizeof(T))));
    }
  }

  std::uint64_t count_of(std::uint64_t least_item_bytes) {
    const auto count = next<std::uint64_t>();
    require_room(count, least_item_bytes);
    return count;
  }

  /// An array, such as a vocabulary, is left empty unless it is wanted.
  template <std::copyable T>
  Value next_value(bool is_array, bool wanted) {
    if (!is_array) return Value(std::in_place_type<T>, next<T>());
    std::vector<T> items;
    for (std::uint64_t left = count_of(std::min<std::size_t>(sizeof(T), 8)); left > 0; --left) {
      T item = next<T>();
      if (wanted) items.push_back(std::move(item));
    }
    return items;
  }

  Value next_value(const std::string& key, bool wanted) {
    static constexpr auto readers = []<std::size_t... I>(std::index_sequence<I...>) {
      return std::array<Value (GgufReader::*)(bool, bool), sizeof...(I)>{
          &GgufReader::next_value<std::variant_alternative_t<I, Value>>...};
    }(std::make_index_sequence<gguf::scalar_count>());
    auto type = next<std::uint32_t>();
    const bool is_array = type == gguf::array_type;
    if (is_array) type = next<std::uint32_t>();
    if (type == gguf::array_type) file_->refuse("has '", key, "' as an array of arrays, which cannot be read");
    if (type > gguf::scalar_count) file_->refuse("is damaged: '", key, "' has the unknown type ", type);
    return (this->*readers[type < gguf::array_type ? type : type - 1])(is_array, wanted);
  }

  void read_metadata(Header& header, slimgrad::io::Metadata* all) {
    std::set<std::string> keys;
    for (std::uint64_t left = count_of(13); left > 0; --left) {
      const auto key = next<std::string>();
      if (!keys.insert(key).second) file_->refuse("is damaged: it has the name '", key, "' twice");
      Value value = next_value(key, all != nullptr);
      if (key == gguf::alignment_key) {
        const auto* const alignment = std::get_if<std::uint32_t>(&value);
        if (!gguf::is_alignment(alignment)) file_->refuse("is damaged: its ", key, gguf::alignment_rule);
        alignment_ = *alignment;
      }
      if (const auto* const parts = std::get_if<std::uint16_t>(&value);
          key == "split.count" && parts != nullptr && *parts > 1 && all == nullptr) {
        file_->refuse("is one of ", *parts, " parts of a model; join them with llama-gguf-split --merge");
      }
      if (const auto* const text = std::get_if<std::string>(&value)) header.metadata[key] = *text;
      if (all != nullptr) all->emplace(key, std::move(value));
    }
  }

  /// Its `begin` counts from the start of the data.
  Entry next_entry() {
    Entry entry{file_, next<std::string>(), {}, {}};
    const auto axes = next<std::uint32_t>();
    if (axes > gguf::most_axes)
      file_->refuse("is damaged: '", entry.name, "' has ", axes, " axes but the most in GGUF is ", gguf::most_axes);
    for (std::uint32_t axis = 0; axis < axes; ++axis)
      entry.lengths.insert(entry.lengths.begin(), next<std::uint64_t>());
    const auto type = next<std::uint32_t>();
    const bool is_known = type < std::size(gguf::tensor_types) && !gguf::tensor_types[type].empty();
    entry.format = is_known ? std::string(gguf::tensor_types[type]) : join({"type ", type});
    entry.begin = next<std::uint64_t>();
    return entry;
  }

  std::shared_ptr<const InputFile> file_;
  std::uint64_t position_ = 0;
  std::uint64_t alignment_ = gguf::usual_alignment;
  std::string buffer_;
  std::uint64_t buffered_from_ = 0;
};

}  // namespace slimgrad::detail::io
