#pragma once

// The one way in which large tensors move between files, devices and element types.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <string_view>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/storage/buffer.hpp"
#include "slimgrad/detail/storage/encodings.hpp"

namespace slimgrad::detail {

/// A row-major tensor in a file or on a device.
struct CopySource {
  const Encoding* encoding;
  Shape shape;
  std::function<void(std::size_t offset, std::size_t bytes, char* to)> fetch;
  bool transposed = false;  // It is a matrix, to be seen with its axes swapped.

  [[nodiscard]] Shape seen_shape() const { return transposed ? Shape(shape[1], shape[0]) : shape; }
};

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

  /// Hands all of `source` to `write`, in order, as elements of `type`.
  template <OnDemand = OnDemand{}>
  void copy(const CopySource& source, Type type, Write write) const {
    for_each(source, [&](Index first, Index count) {
      write(bytes_of(type, first), bytes_of(type, count), read(source, first, count, type));
    });
  }

  [[nodiscard]] Index capacity() const { return capacity_; }

  /// Returns `count` elements from the `first`, in the row-major order of `seen_shape`. They are valid until the next
  /// call.
  template <OnDemand = OnDemand{}>
  const char* read(const CopySource& source, Index first, Index count, Type type) const {
    const std::size_t size = source.encoding->size;
    if (!source.transposed) {
      source.fetch(first * size, count * size, raw_.byte(0));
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

}  // namespace slimgrad::detail
