#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/io/header.hpp"
#include "slimgrad/io/names.hpp"
#include "slimgrad/memory/activity.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace io {

struct SaveOptions {
  detail::io::Renames rename{};      ///< Pairs of the model's text and the file's.
  detail::io::Patterns transpose{};  ///< Of the model's names: matrices to store as [inputs, outputs].
  detail::io::Patterns only{};       ///< Of the model's names: the fields to store, if not all.
};

}  // namespace io

namespace detail::io {

class Saver {
 public:
  Strings metadata{{"format", "pt"}};

  explicit Saver(std::string_view who) : who_(who) {}

  void add_weights(const std::vector<NamedParameter>& fields, const slimgrad::io::SaveOptions& options) {
    check_patterns(who_, "transpose", options.transpose, fields);
    check_patterns(who_, "only", options.only, fields);
    std::vector<NamedParameter> chosen = fields;
    if (!options.only.empty())
      std::erase_if(chosen, [&](const NamedParameter& field) { return !matches(options.only, field.first); });
    for (const auto& [field, handle] : distinct_fields(chosen)) {
      Slot& slot = slot_of(handle);
      const std::string name = renamed(options.rename, field);
      const bool transposed = matches(options.transpose, field);
      if (transposed && slot.shape().rank() != 2) {
        fail<ShapeError>(who_, ": '", field, "' has shape ", slot.shape(), ", but only a matrix can be transposed");
      }
      if (name == "__metadata__" || name.starts_with(reserved))
        fail<ValueError>(who_, ": the name '", name, "' is reserved");
      slot.materialize();
      add(name, slot, slot.value, slot.type, slot.shape()).origin.transposed = transposed;
    }
  }

  struct Item {
    std::string name;
    Type type;
    Origin origin;
  };

  Item& add(std::string name, const Slot& slot, const Buffer& buffer, Type type, const Shape& shape) {
    const auto fetch = [buffer, download = slot.device.download](std::size_t offset, std::size_t bytes, char* to) {
      download(buffer.byte(offset), to, bytes);
    };
    return add(std::move(name), type, {&format_of(type), shape, fetch});
  }

  Item& add(std::string name, Type type, Origin origin) {
    return items_.emplace_back(Item{std::move(name), type, std::move(origin)});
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
    for (const Item& item : items_) largest = std::max(largest, item.origin.shape.elements());
    const Pieces pieces(largest);

    Replacement file(path);
    file.append(reinterpret_cast<const char*>(&length), sizeof(length));
    file.append(header.data(), length);
    for (const Item& item : items_) {
      pieces.for_each(item.origin, [&](Index first, Index count) {
        file.append(pieces.read(item.origin, first, count, item.type), count * size_of(item.type));
      });
    }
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
      const Shape shape = item.origin.seen_shape();
      const Index begin = std::exchange(offset, offset + shape.elements() * size_of(item.type));
      Json& fields = header[item.name];
      fields["dtype"] = std::string(item.origin.format->name);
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

namespace io {

/// Writes the weights and statistics, a tied one under its first name. An earlier file stays whole until the new one
/// is.
template <Module M>
void save(const M& model, const std::filesystem::path& path, const SaveOptions& options = {}) {
  detail::io::Saver saver("save");
  saver.add_weights(detail::all_fields(model), options);
  saver.write(path);
}

}  // namespace io
}  // namespace slimgrad
