#pragma once

// A parameter's value as the host reads and writes it, a piece at a time, whatever its format and its home.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/graph/parameter_impl.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail {

template <OnDemand = OnDemand{}>
CopySource source_of(const DeviceInfo& device, const Buffer& buffer, const Encoding& encoding, const Shape& shape) {
  return {&encoding, shape, [&device, buffer](std::size_t offset, std::size_t bytes, char* to) {
            read_bytes(device, buffer, offset, bytes, to);
          }};
}

/// Each piece is made on the initializer's device.
template <OnDemand = OnDemand{}>
CopySource source_of(const LazyInitializer& initializer, Type type, const Shape& shape) {
  const auto fetch = [initializer, size = size_of(type)](std::size_t offset, std::size_t bytes, char* to) {
    const Buffer made(initializer.device->allocator(), bytes, {Category::Temporary, "fill", Shape(bytes)});
    initializer.write(initializer, made.data(), static_cast<Index>(offset) / size, static_cast<Index>(bytes) / size);
    initializer.device->download(made.data(), to, bytes);
  };
  return {&encoding_of(type), shape, fetch};
}

/// The value as it is stored or, while it is only a lazy initializer, as it is before any format is applied.
template <OnDemand = OnDemand{}>
CopySource source_of(const ParameterImpl& parameter) {
  const Shape& shape = parameter.shape();
  if (const auto& initializer = parameter.initializer(); initializer && parameter.is_pending())
    return source_of(*initializer, parameter.type, shape);
  const bool swapped = parameter.coding.transposed;
  CopySource source = source_of(parameter.device, parameter.value, encoding_of(parameter.type, parameter.coding.format),
                                swapped ? Shape(shape[1], shape[0]) : shape);
  source.transposed = swapped;
  return source;
}

/// Fills a device's buffer, whatever its home.
template <OnDemand = OnDemand{}>
void write_all(const StagedCopy& staging, const CopySource& source, Type type, std::optional<Format> format,
               const DeviceInfo& device, const Buffer& to) {
  staging.copy(source, type, format, [&](std::size_t offset, std::size_t bytes, const char* piece) {
    write_bytes(device, piece, to, offset, bytes);
  });
}

/// A new buffer in the parameter's residence, with its value in `format`. `initial_footprint` plans for this.
template <OnDemand = OnDemand{}>
Buffer stored_copy(const ParameterImpl& parameter, std::optional<Format> format, std::string_view op) {
  const Index elements = parameter.shape().elements();
  const Buffer made =
      parameter.residence.allocate(parameter.device, encoding_of(parameter.type, format).bytes(elements),
                                   parameter.purpose(Category::Parameter, op));
  write_all(StagedCopy(allocator<Cpu>(), op, elements), source_of(parameter), parameter.type, format, parameter.device,
            made);
  return made;
}

/// Has the parameter's lazy initializers, now and later, follow its coding and its residence.
template <OnDemand = OnDemand{}>
void initialize_in_pieces(ParameterImpl& parameter) {
  parameter.initialize = [](const Leaf& leaf) {
    const auto& self = static_cast<const ParameterImpl&>(leaf);
    try {
      return stored_copy(self, self.coding.format, "fill");
    } catch (const EncodingError& error) {
      fail<ValueError>("quantize: the parameter of shape ", self.shape(), " ", error.what());
    }
  };
}

/// A digest of all the bytes of a source.
template <OnDemand = OnDemand{}>
std::uint64_t digest_of(const CopySource& source) {
  const std::size_t total = source.encoding->bytes(source.shape.elements());
  constexpr std::size_t words = 32 << 10;
  std::vector<std::uint64_t> piece(words);
  Digest lanes[4];  // They do not wait for each other.
  for (std::size_t done = 0; done < total; done += sizeof(std::uint64_t) * words) {
    const std::size_t bytes = std::min(sizeof(std::uint64_t) * words, total - done);
    const auto used = static_cast<std::size_t>(round_up(static_cast<Index>(bytes), 32) / 8);
    std::fill_n(piece.data() + used - 4, 4, 0);
    source.fetch(done, bytes, reinterpret_cast<char*>(piece.data()));
    for (std::size_t i = 0; i < used; i += 4) {
      for (std::size_t lane = 0; lane < 4; ++lane) lanes[lane].add(piece[i + lane]);
    }
  }
  return Digest()
      .add(source.encoding->name)
      .add(source.shape)
      .add(lanes[0].value, lanes[1].value, lanes[2].value, lanes[3].value)
      .value;
}

}  // namespace slimgrad::detail
