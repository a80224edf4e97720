#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <variant>
#include <vector>

#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/io/gguf_format.hpp"
#include "slimgrad/detail/storage/encodings.hpp"

namespace slimgrad::detail::io {

/// Writes all that comes before the tensors of a GGUF file.
class GgufHeader {
 public:
  GgufHeader(const slimgrad::io::Metadata& metadata, std::size_t tensors) {
    put(gguf::version);
    put<std::uint64_t>(tensors);
    put<std::uint64_t>(metadata.size());
    for (const auto& [key, value] : metadata) {
      put(key);
      if (value.index() >= gguf::scalar_count) put(gguf::array_type);
      put(gguf::type_of_scalar(value.index() % gguf::scalar_count));
      std::visit([this](const auto& held) { this->put(held); }, value);
      if (key != gguf::alignment_key) continue;
      const auto* const given = std::get_if<std::uint32_t>(&value);
      if (!gguf::is_alignment(given)) fail<ValueError>("save: ", key, gguf::alignment_rule);
      alignment_ = *given;
    }
  }

  void add_tensor(const std::string& name, const Shape& shape, const Encoding& encoding) {
    if (name.size() > gguf::longest_name) {
      fail<ValueError>("save: the name '", name, "' has ", name.size(), " bytes but the most in GGUF is ",
                       gguf::longest_name, "; shorten it with the option rename");
    }
    if (shape.rank() > static_cast<int>(gguf::most_axes))
      fail<ShapeError>("save: '", name, "' has shape ", shape, " but GGUF allows ", gguf::most_axes, " axes");
    put(name);
    put<std::uint32_t>(shape.rank());
    for (int axis = shape.rank() - 1; axis >= 0; --axis) put<std::uint64_t>(shape[axis]);
    put<std::uint32_t>(std::find(std::begin(gguf::tensor_types), std::end(gguf::tensor_types), encoding.name) -
                       std::begin(gguf::tensor_types));
    put<std::uint64_t>(offset_);
    offset_ += round_up(static_cast<Index>(encoding.bytes(shape.elements())), alignment_);
  }

  /// The header and each tensor must be padded to a multiple of this.
  [[nodiscard]] Index alignment() const { return alignment_; }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  template <Number N>
  void put(N number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }

  void put(const std::string& text) {
    put<std::uint64_t>(text.size());
    bytes_ += text;
  }

  template <std::copyable T>
  void put(const std::vector<T>& items) {
    put<std::uint64_t>(items.size());
    for (const T& item : items) put(item);
  }

  std::string bytes_ = "GGUF";
  Index alignment_ = gguf::usual_alignment;
  Index offset_ = 0;
};

}  // namespace slimgrad::detail::io
