#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/io/header.hpp"
#include "slimgrad/detail/io/lora_alpha.hpp"
#include "slimgrad/detail/io/names.hpp"
#include "slimgrad/detail/platform/replacement.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad {

namespace detail::io {

class Saver {
 public:
  Strings metadata{{"format", "pt"}};

  explicit Saver(std::string_view who) : who_(who) {}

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
      parameter.materialize();
      add(name, parameter, parameter.value, parameter.type, parameter.shape()).source.transposed = transposed;
    }
  }

  struct Item {
    std::string name;
    Type type;
    CopySource source;
  };

  Item& add(std::string name, const ParameterImpl& parameter, const Buffer& buffer, Type type, const Shape& shape) {
    const auto fetch = [buffer, download = parameter.device.download](std::size_t offset, std::size_t bytes, char* to) {
      download(buffer.byte(offset), to, bytes);
    };
    return add(std::move(name), type, {&encoding_of(type), shape, fetch});
  }

  Item& add(std::string name, Type type, CopySource source) {
    return items_.emplace_back(Item{std::move(name), type, std::move(source)});
  }

  void write(const Path& path) {
    const Stage stage(allocator<Cpu>(), "save");
    // With the widest types first every tensor is aligned, for readers that map the file.
    std::sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
      return size_of(a.type) != size_of(b.type) ? size_of(a.type) > size_of(b.type) : a.name < b.name;
    });
    const std::string header = header_text();
    const std::uint64_t length = header.size();
    Index largest = 0;
    for (const Item& item : items_) largest = std::max(largest, item.source.shape.elements());
    const StagedCopy staging = staging_for(largest);

    Replacement file(path);
    file.append(sizeof(length), reinterpret_cast<const char*>(&length));
    file.append(length, header.data());
    const auto append = [&](std::size_t /*offset*/, std::size_t bytes, const char* piece) {
      file.append(bytes, piece);
    };
    for (const Item& item : items_) staging.copy(item.source, item.type, append);
    file.commit();
  }

  [[nodiscard]] std::string text_of(const Json& json) const try {
    return json.dump();
  } catch (const Json::type_error&) {
    fail<ValueError>(who_, ": a name or a string is not UTF-8, which the format requires");
  }

 private:
  [[nodiscard]] std::string header_text() const {
    Json header;
    header["__metadata__"] = metadata;
    Index offset = 0;
    for (const Item& item : items_) {
      if (header.contains(item.name)) fail<ValueError>(who_, ": two parameters are named '", item.name, "'");
      const Shape shape = item.source.seen_shape();
      const Index begin = std::exchange(offset, offset + static_cast<Index>(bytes_of(item.type, shape.elements())));
      Json& fields = header[item.name];
      fields["dtype"] = std::string(item.source.encoding->name);
      fields["shape"] = std::vector<Index>(shape.begin(), shape.end());
      fields["data_offsets"] = std::vector<Index>{begin, offset};
    }
    std::string text = text_of(header);
    text.resize(round_up(std::ssize(text), 8), ' ');
    if (text.size() > most_json_bytes) {
      fail<ValueError>(who_, ": the names and strings take ", Bytes{text.size()}, " but the limit is ",
                       Bytes{most_json_bytes});
    }
    return text;
  }

  std::string_view who_;
  std::vector<Item> items_;
};

}  // namespace detail::io

namespace detail::inline engine {

template <OnDemand>
void save_weights(const Fields& fields, const io::Path& path, const slimgrad::io::SaveOptions& options) {
  io::Saver saver("save");
  saver.add_weights(fields, options);
  saver.write(path);
}

}  // namespace detail::inline engine
}  // namespace slimgrad
