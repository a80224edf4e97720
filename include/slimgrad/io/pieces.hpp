#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include "slimgrad/io/formats.hpp"
#include "slimgrad/memory/buffer.hpp"

namespace slimgrad::detail::io {

/// A row-major tensor in a file or on a device.
struct Origin {
  const Format* format;
  Shape shape;
  std::function<void(std::size_t offset, std::size_t bytes, char* to)> fetch;
  bool transposed = false;  // It is a matrix, to be seen with its axes swapped.

  [[nodiscard]] Shape seen_shape() const { return transposed ? Shape(shape[1], shape[0]) : shape; }
};

/// Converts and transposes tensors a piece at a time, in room that is taken beforehand.
class Pieces {
 public:
  static constexpr Index most_elements = Index{1} << 19;

  explicit Pieces(Index largest)
      : capacity_(std::clamp<Index>(largest, 1, most_elements)), raw_(room()), converted_(room()) {}

  [[nodiscard]] Index capacity() const { return capacity_; }

  /// `count` elements from the `first`, in the order in which the origin is seen. They last until the next call.
  const char* read(const Origin& origin, Index first, Index count, Type type) const {
    const std::size_t size = origin.format->size;
    if (!origin.transposed) {
      origin.fetch(first * size, count * size, raw_.byte(0));
      if (origin.format == &format_of(type)) return raw_.byte(0);
      origin.format->decode(raw_.byte(0), count, 1, type, converted_.data());
      return converted_.byte(0);
    }
    // A row as seen is a stored column. A piece is the end of one, some whole ones, and the start of another.
    const Index length = origin.shape[0];
    for (Index done = 0; done < count;) {
      const Index row = (first + done) / length;
      const Index start = (first + done) % length;
      const Index run = std::min(length - start, count - done);
      const Index rows = run == length ? (count - done) / length : 1;
      for (Index i = 0; i < run; ++i)
        origin.fetch(((start + i) * origin.shape[1] + row) * size, rows * size, raw_.byte(i * rows * size));
      for (Index i = 0; i < rows; ++i, done += run) {
        origin.format->decode(raw_.byte(i * size), run, rows, type, converted_.byte(done * size_of(type)));
      }
    }
    return converted_.byte(0);
  }

  /// Calls `visit(first, count)` for each piece. They are whole rows where those fit, which takes the fewest fetches.
  template <std::invocable<Index, Index> Visit>
  void for_each(const Origin& origin, Visit visit) const {
    const Index elements = origin.shape.elements();
    const Index row = origin.transposed && elements > 0 && origin.shape[0] <= capacity_ ? origin.shape[0] : 1;
    const Index step = capacity_ / row * row;
    for (Index first = 0; first < elements; first += step) visit(first, std::min(step, elements - first));
  }

 private:
  [[nodiscard]] Buffer room() const {
    return make_buffer<double, Cpu>({Category::Temporary, "file", Shape(capacity_)});
  }

  Index capacity_;
  Buffer raw_;
  Buffer converted_;
};

}  // namespace slimgrad::detail::io
