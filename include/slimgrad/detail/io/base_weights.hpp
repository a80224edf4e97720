#pragma once

// How a checkpoint holds frozen weights: one that is still as it was loaded as a reference to its file, and any other
// that is quantised as its blocks.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "slimgrad/detail/exec/quantize_fields.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"
#include "slimgrad/detail/io/checkpoint_format.hpp"
#include "slimgrad/detail/io/header.hpp"

namespace slimgrad::detail {

struct WeightOrigin {
  io::Path path;
  FileIdentity identity;
  std::string tensor;
  bool transposed;
  std::optional<std::uint64_t> digest = std::nullopt;  // Found when a checkpoint first needs it.
};

namespace io {

/// Gives a checkpoint's header an entry for each base weight, and the formats and shapes of its quantised ones.
inline void add_frozen_entries(Header& header, const Path& path) {
  const auto for_each_item =
      [&](const char* key,
          FunctionRef<bool(const std::shared_ptr<const InputFile>&, const std::string&, const Json&)> take) {
        const auto found = header.metadata.find(key);
        if (found == header.metadata.end()) return;
        const auto file = std::make_shared<const InputFile>(path);
        const Json items = parse_object(*file, key, found->second);
        for (const auto& [name, item] : items.get_ref<const Json::object_t&>()) {
          if (!take(file, name, item)) file->refuse("is a damaged checkpoint: its record of ", name, " cannot be read");
        }
      };
  const auto format_in = [](const Json& item) {
    const Json& name = member(item, "format");
    const Encoding* const encoding = name.is_string() ? find_encoding(name.get<std::string>()) : nullptr;
    return encoding != nullptr ? encoding->format : std::nullopt;
  };
  for_each_item(blocks_key, [&](const auto& /*file*/, const std::string& name, const Json& item) {
    const auto found = header.entries.find(name);
    if (found == header.entries.end() || !format_in(item) || !is_list_of_counts(member(item, "shape"))) return false;
    found->second.format = item["format"].get<std::string>();
    found->second.lengths = item["shape"].get<std::vector<std::uint64_t>>();
    found->second.keeps_format = true;
    check_size(found->second);
    return true;
  });
  for_each_item(base_key, [&](const auto& file, const std::string& name, const Json& item) {
    const std::optional<Format> format = format_in(item);
    if (!member(item, "path").is_string() || !member(item, "tensor").is_string() ||
        !member(item, "digest").is_number_unsigned() ||
        (item.contains("format") && !(format && info_of(*format).can_encode)))
      return false;
    const Json& name_of_type = member(item, "type");
    const Type type = name_of_type == info_of(Type::Bfloat16).name ? Type::Bfloat16
                      : name_of_type == info_of(Type::Double).name ? Type::Double
                                                                   : Type::Float;
    const BaseReference base{item["path"].get<std::string>(),
                             item["tensor"].get<std::string>(),
                             member(item, "transposed") == true,
                             item["digest"].get<std::uint64_t>(),
                             member(item, "lazy") == true,
                             type,
                             format};
    return header.entries.emplace(name, Entry{.file = file, .name = name, .format = {}, .lengths = {}, .base = base})
        .second;
  });
}

/// The files that frozen weights came from. Each header is read once.
class BaseFiles {
 public:
  /// The entry that the parameter's value still comes from, or null if that or its file has changed.
  const Entry* origin_of(const ParameterImpl& parameter) {
    if (!parameter.origin || parameter.origin_version != parameter.version) return nullptr;
    WeightOrigin& origin = *parameter.origin;
    const Entry* const entry = find(origin.path, origin.tensor);
    if (entry == nullptr || entry->file->identity() != origin.identity) return nullptr;
    if (!origin.digest) origin.digest = digest_of(entry->source());
    return entry;
  }

  /// What a checkpoint at `path` can write in the place of the parameter's value, or a JSON null.
  Json reference_to(const ParameterImpl& parameter, const Path& path) {
    const Entry* const entry = !why_not_frozen(parameter).empty() ? nullptr : origin_of(parameter);
    std::error_code ignored;
    if (entry == nullptr || std::filesystem::equivalent(path, entry->file->absolute_path(), ignored)) return {};
    const WeightOrigin& origin = *parameter.origin;
    Json item{{"path", origin.path.string()}, {"tensor", origin.tensor}, {"digest", origin.digest.value_or(0)}};
    if (origin.transposed) item["transposed"] = true;
    if (parameter.type != Type::Float) item["type"] = info_of(parameter.type).name;
    if (parameter.is_lazy()) item["lazy"] = true;
    if (const std::optional<Format> format = quantized(parameter, *entry)) item["format"] = info_of(*format).name;
    const bool is_text = item.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
                         item.dump(-1, ' ', false, Json::error_handler_t::replace);
    return is_text ? item : Json();
  }

  /// The entry that a parameter's own origin has for the reference, or null if that is another weight.
  const Entry* own_copy(const ParameterImpl& parameter, const BaseReference& base) {
    const Entry* const entry = origin_of(parameter);
    return entry != nullptr && parameter.origin->digest == base.digest &&
                   parameter.origin->transposed == base.transposed
               ? entry
               : nullptr;
  }

  /// The entry that the reference names. It throws if that is not what it was.
  const Entry& resolve(const Entry& from, const BaseReference& base) {
    const Entry* const entry = find(base.path, base.tensor);
    if (entry != nullptr && digest_of(entry->source()) == base.digest) return *entry;
    from.file->refuse("has only what was trained. Its frozen '", from.name, "' was in '", base.path, "', which ",
                      entry != nullptr ? "has other weights now" : "is gone or no longer has it",
                      "; load the same base model from where it is now, and then the checkpoint");
  }

  /// The format that the parameter was given when or after it was loaded from the entry.
  static std::optional<Format> quantized(const ParameterImpl& parameter, const Entry& entry) {
    const Encoding& stored = *entry.source().encoding;
    const bool is_as_stored =
        stored.block() > 1 && stored.format == parameter.coding.format && !parameter.origin->transposed;
    return parameter.is_lazy() || is_as_stored ? std::nullopt : parameter.coding.format;
  }

  /// The values that the saved model had, given the entry that they came from.
  static CopySource values_of(const Entry& from, const BaseReference& base, const Entry& entry) {
    CopySource source = entry.source();
    const Index block = base.quantized ? info_of(*base.quantized).block : 1;
    if (base.transposed && source.shape.rank() == 2) source = transposed(source);
    if (!source.encoding->is_real || source.transposed != base.transposed ||
        (block > 1 && (source.shape.rank() == 0 || source.seen_shape()[-1] % block != 0))) {
      from.file->refuse("is a damaged checkpoint: its record of ", from.name, " does not fit the tensor that it names");
    }
    return converted_source(source, base.type, base.quantized, allocator<Cpu>());
  }

  /// The values of an entry, from the file that it refers to if it is a reference.
  CopySource source_of(const Entry& entry) {
    return entry.base ? values_of(entry, *entry.base, resolve(entry, *entry.base)) : entry.source();
  }

 private:
  const Entry* find(const Path& path, const std::string& tensor) {
    const auto [header, is_new] = headers_.try_emplace(path);
    try {
      if (is_new) header->second = read_header(path, open_);
    } catch (const FileError&) {
      return nullptr;
    }
    const auto found = header->second.entries.find(tensor);
    return found != header->second.entries.end() ? &found->second : nullptr;
  }

  std::shared_ptr<OpenFiles> open_ = std::make_shared<OpenFiles>();
  std::map<Path, Header> headers_;
};

}  // namespace io

}  // namespace slimgrad::detail
