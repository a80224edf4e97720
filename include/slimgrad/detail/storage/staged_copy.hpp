#pragma once

// The one way in which large tensors move between files, devices and element types.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/storage/buffer.hpp"
#include "slimgrad/detail/storage/encodings.hpp"
#include "slimgrad/detail/storage/quantizers.hpp"

namespace slimgrad::detail {

/// A row-major tensor in a file or on a device.
struct CopySource {
  const Encoding* encoding;
  Shape shape;
  std::function<void(std::size_t offset, std::size_t bytes, char* to)> fetch;
  bool transposed = false;  // It is a matrix, to be seen with its axes swapped.

  [[nodiscard]] Shape seen_shape() const { return transposed ? Shape(shape[1], shape[0]) : shape; }
};

/// Thrown for an element that a Format cannot hold.
struct SLIMGRAD_VISIBLE EncodingError : ValueError {
  using ValueError::ValueError;
};

/// The source with its axes swapped. Blocks cannot be read by column, so they are decoded as they are fetched.
template <OnDemand = OnDemand{}>
CopySource transposed(CopySource source) {
  if (source.encoding->block() > 1) {
    source.fetch = [blocks = source](std::size_t offset, std::size_t bytes, char* to) {
      const Encoding& encoding = *blocks.encoding;
      const auto first = static_cast<Index>(offset / sizeof(float));
      const Index skipped = first % encoding.block();
      std::vector<float> values(round_up(skipped + static_cast<Index>(bytes / sizeof(float)), encoding.block()));
      std::vector<char> raw(encoding.bytes(std::ssize(values)));
      blocks.fetch(encoding.bytes(first), raw.size(), raw.data());
      encoding.decode(raw.data(), std::ssize(values), 1, Type::Float, values.data());
      std::copy_n(reinterpret_cast<const char*>(values.data() + skipped), bytes, to);
    };
    source.encoding = &encoding_of(Type::Float);
  }
  source.transposed = !source.transposed;
  return source;
}

/// Copies tensors a piece at a time through two buffers on the host, converting and transposing on the way. It
/// allocates those beforehand, so a copy cannot run out of memory.
class StagedCopy {
 public:
  using Write = FunctionRef<void(std::size_t offset, std::size_t bytes, const char* from)>;

  static constexpr Index most_elements = Index{1} << 19;

  /// The size of each buffer, if no tensor has more than `largest` elements.
  static std::size_t buffer_bytes(Index largest) {
    return std::clamp<Index>(largest, 1, most_elements) * sizeof(double);
  }

  StagedCopy(Allocator& host, std::string_view op, Index largest)
      : capacity_(std::clamp<Index>(largest, 1, most_elements)),
        raw_(host, buffer_bytes(largest), {Category::Temporary, op, Shape(capacity_)}),
        converted_(host, raw_.bytes(), raw_.purpose()) {}

  /// Hands all of `source` to `write`, in order, as elements of `type`, or in `format` if there is one. A source in
  /// another format is first converted to `type`.
  template <OnDemand = OnDemand{}>
  void copy(const CopySource& source, Type type, std::optional<Format> format, Write write) const {
    for_each(source, [&](Index first, Index count) { copy_piece(source, first, count, type, format, write); });
  }

  template <OnDemand = OnDemand{}>
  void copy_piece(const CopySource& source, Index first, Index count, Type type, std::optional<Format> format,
                  Write write) const {
    if (!format) return write(bytes_of(type, first), bytes_of(type, count), read(source, first, count, type));
    char* coded = raw_.byte(0);
    if (source.encoding->format == format && !source.transposed) {
      source.fetch(bytes_of(*format, first), bytes_of(*format, count), coded);
    } else {
      const void* const values = read(source, first, count, type);
      if (values == coded) coded = converted_.byte(0);
      const bool fits = with_real(type, [&]<Real T>(T) {
        return encode(*format, static_cast<const T*>(values), count, reinterpret_cast<std::uint8_t*>(coded));
      });
      if (!fits) fail<EncodingError>("has a value that is not finite, or too large for ", info_of(*format).name);
    }
    write(bytes_of(*format, first), bytes_of(*format, count), coded);
  }

  [[nodiscard]] Index capacity() const { return capacity_; }

  /// Returns `count` elements from the `first`, in the row-major order of `seen_shape`. They must be whole
  /// blocks, and are valid until the next call.
  template <OnDemand = OnDemand{}>
  const char* read(const CopySource& source, Index first, Index count, Type type) const {
    const std::size_t size = source.encoding->size;
    if (!source.transposed) {
      source.fetch(source.encoding->bytes(first), source.encoding->bytes(count), raw_.byte(0));
      if (source.encoding == &encoding_of(type)) return raw_.byte(0);
      source.encoding->decode(raw_.byte(0), count, 1, type, converted_.data());
      return converted_.byte(0);
    }
    // A row of the transpose is a stored column. A piece is the end of one row, some whole rows, and the start of
    // another.
    const Index length = source.shape[0];
    for (Index done = 0; done < count;) {
      const Index row = (first + done) / length;
      const Index start = (first + done) % length;
      const Index run = std::min(length - start, count - done);
      const Index rows = run == length ? (count - done) / length : 1;
      for (Index i = 0; i < run; ++i)
        source.fetch(((start + i) * source.shape[1] + row) * size, rows * size, raw_.byte(i * rows * size));
      for (Index i = 0; i < rows; ++i, done += run) {
        source.encoding->decode(raw_.byte(i * size), run, rows, type, converted_.byte(done * size_of(type)));
      }
    }
    return converted_.byte(0);
  }

  /// Calls `visit(first, count)` for each piece. Pieces are whole rows where those fit, which takes the fewest fetches.
  template <std::invocable<Index, Index> Visit>
  void for_each(const CopySource& source, Visit visit) const {
    const Index elements = source.shape.elements();
    const Index row = source.transposed && elements > 0 && source.shape[0] <= capacity_ ? source.shape[0] : 1;
    const Index step = capacity_ / row * row;
    for (Index first = 0; first < elements; first += step) visit(first, std::min(step, elements - first));
  }

 private:
  Index capacity_;
  Buffer raw_;
  Buffer converted_;
};

/// What a parameter of `type` would hold of the source, in `format` if there is one.
template <OnDemand = OnDemand{}>
CopySource converted_source(const CopySource& source, Type type, std::optional<Format> format, Allocator& host) {
  const Encoding& encoding = encoding_of(type, format);
  const auto fetch = [source, type, format, &encoding, &host](std::size_t offset, std::size_t bytes, char* to) {
    const StagedCopy staging(host, "file", source.shape.elements());
    const auto elements = [&](std::size_t count) {
      return static_cast<Index>(count / encoding.size) * encoding.block();
    };
    staging.copy_piece(
        source, elements(offset), elements(bytes), type, format,
        [&](std::size_t /*offset*/, std::size_t count, const char* piece) { std::copy_n(piece, count, to); });
  };
  return {&encoding, source.seen_shape(), fetch};
}

}  // namespace slimgrad::detail
