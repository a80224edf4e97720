#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"
#include "slimgrad/detail/io/gguf_header.hpp"
#include "slimgrad/detail/io/header.hpp"
#include "slimgrad/detail/io/lora_alpha.hpp"
#include "slimgrad/detail/io/names.hpp"
#include "slimgrad/detail/io/stacks.hpp"
#include "slimgrad/detail/platform/replacement.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad {

namespace detail::io {

class Saver {
 public:
  slimgrad::io::Metadata metadata;

  explicit Saver(std::string_view who, bool is_gguf = false) : who_(who), is_gguf_(is_gguf) {}

  void add_weights(const Fields& fields, const slimgrad::io::SaveOptions& options) {
    check_patterns(who_, "transpose", options.transpose, fields);
    check_patterns(who_, "only", options.only, fields);
    Fields chosen = fields;
    if (!options.only.empty())
      std::erase_if(chosen, [&](const Field& field) { return !matches(options.only, field.name); });
    for (const auto& [field, held, place, alpha] : distinct_fields(chosen)) {
      ParameterImpl& parameter = *held;
      const std::string name = renamed(options.rename, field);
      const bool transposed = matches(options.transpose, field);
      if (transposed && parameter.shape().rank() != 2) {
        fail<ShapeError>(who_, ": '", field, "' has shape ", parameter.shape(),
                         ", but only a matrix can be transposed");
      }
      if (name == "__metadata__" || name.starts_with(reserved))
        fail<ValueError>(who_, ": the name '", name, "' is reserved");
      if (alpha != nullptr) metadata[alpha_key(name)] = text_of(*alpha);
      const std::optional<Format> format =
          is_gguf_ && !(transposed && parameter.block() > 1) ? lasting_format(parameter) : std::nullopt;
      // One that is not plain need not be made, unless it has to go through a format that is not the file's.
      if (parameter.is_plain() || parameter.is_vacant() || format != parameter.coding.format) parameter.materialize();
      const CopySource source = transposed ? detail::transposed(source_of(parameter)) : source_of(parameter);
      const std::optional<std::size_t> at = place_of_number(options.stack, name);
      if (at && (source.transposed || source.shape.rank() < 2))
        fail<ShapeError>(who_, ": '", field, "' is in a stack, so it needs two axes or more, and cannot be transposed");
      if (!at) add(name, parameter.type, source, format);
      for (Index i = 0; at && i < source.shape[0]; ++i)
        add(join({name.substr(0, *at), i, ".", name.substr(*at)}), parameter.type, member_of(source, i), format);
    }
  }

  /// The format that a parameter was quantised to. A lazy one's may only be that of its file.
  static std::optional<Format> lasting_format(const ParameterImpl& parameter) {
    return parameter.is_lazy() && parameter.block() == 1 ? std::nullopt : parameter.coding.format;
  }

  void add(std::string name, const ParameterImpl& parameter, const Buffer& buffer, Type type, const Shape& shape) {
    add(std::move(name), type, source_of(parameter.device, buffer, encoding_of(type), shape));
  }

  void add(std::string name, Type type, CopySource source, std::optional<Format> format = std::nullopt) {
    if (!names_.insert(name).second) fail<ValueError>(who_, ": two parameters are named '", name, "'");
    items_.push_back({std::move(name), type, std::move(source), format});
  }

  void write(const Path& path) {
    const Stage stage(allocator<Cpu>(), "save");
    const auto [header, alignment] = is_gguf_ ? gguf_header() : std::pair(safetensors_header(), Index{1});
    Index largest = 0;
    for (const Item& item : items_) largest = std::max(largest, item.source.shape.elements());
    const StagedCopy staging = staging_for(largest);

    Replacement file(path);
    Index written = 0;
    const auto append = [&](std::size_t /*offset*/, std::size_t bytes, const char* piece) {
      file.append(bytes, piece);
      written += static_cast<Index>(bytes);
    };
    const std::string zeros(alignment, '\0');
    const auto pad = [&] { append(0, (zeros.size() - written % zeros.size()) % zeros.size(), zeros.data()); };
    append(0, header.size(), header.data());
    pad();
    for (const Item& item : items_) {
      staging.copy(item.source, item.type, item.format, append);
      pad();
    }
    file.commit();
  }

  [[nodiscard]] std::string text_of(const Json& json) const try {
    return json.dump();
  } catch (const Json::type_error&) {
    fail<ValueError>(who_, ": a name or a string is not UTF-8, which the format requires");
  }

 private:
  struct Item {
    std::string name;
    Type type;
    CopySource source;
    std::optional<Format> format;
  };

  void check_length(const std::string& header) const {
    if (header.size() <= most_json_bytes) return;
    fail<ValueError>(who_, ": the names and strings take ", Bytes{header.size()}, " but the limit is ",
                     Bytes{most_json_bytes});
  }

  [[nodiscard]] std::pair<std::string, Index> gguf_header() const {
    GgufHeader header(metadata, items_.size());
    for (const Item& item : items_)
      header.add_tensor(item.name, item.source.seen_shape(), encoding_of(item.type, item.format));
    check_length(header.bytes());
    return {header.bytes(), header.alignment()};
  }

  [[nodiscard]] std::string safetensors_header() {
    // With the widest types first every tensor is aligned, for readers that map the file.
    std::sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
      return size_of(a.type) != size_of(b.type) ? size_of(a.type) > size_of(b.type) : a.name < b.name;
    });
    Json header;
    header["__metadata__"]["format"] = "pt";
    for (const auto& [key, value] : metadata) {
      const auto* const text = std::get_if<std::string>(&value);
      if (text == nullptr)
        fail<ValueError>(who_, ": the metadata '", key, "' must be a string, unless the path ends in .gguf");
      header["__metadata__"][key] = *text;
    }
    Index offset = 0;
    for (const Item& item : items_) {
      const Shape shape = item.source.seen_shape();
      const Index begin = std::exchange(offset, offset + static_cast<Index>(bytes_of(item.type, shape.elements())));
      Json& fields = header[item.name];
      fields["dtype"] = std::string(encoding_of(item.type).name);
      fields["shape"] = std::vector<Index>(shape.begin(), shape.end());
      fields["data_offsets"] = std::vector<Index>{begin, offset};
    }
    std::string text = text_of(header);
    text.resize(round_up(std::ssize(text), 8), ' ');
    check_length(text);
    const std::uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  }

  std::string_view who_;
  bool is_gguf_;
  std::set<std::string> names_;
  std::vector<Item> items_;
};

}  // namespace detail::io

namespace detail::inline engine {

template <OnDemand>
void save_weights(const Fields& fields, const io::Path& path, const slimgrad::io::SaveOptions& options) {
  io::Saver saver("save", path.extension() == ".gguf");
  for (const auto& [key, value] : options.metadata) {
    if (key.starts_with(io::reserved)) fail<ValueError>("save: the name '", key, "' is reserved");
  }
  saver.metadata = options.metadata;
  saver.add_weights(fields, options);
  saver.write(path);
}

}  // namespace detail::inline engine
}  // namespace slimgrad
