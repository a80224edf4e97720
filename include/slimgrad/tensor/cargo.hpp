#pragma once

// Takes one buffer to another device or element type, a piece at a time.

#include <algorithm>
#include <cstddef>
#include <optional>

#include "slimgrad/graph/slot.hpp"

namespace slimgrad::detail {

/// Room on the host for a piece, before and after it is converted.
class Staging {
 public:
  static constexpr Index piece_elements = Index{1} << 19;

  static std::size_t bytes_for(Index elements) { return std::min(elements, piece_elements) * sizeof(double); }

  static Purpose purpose(std::size_t bytes) { return {Category::Temporary, "transfer", Shape(bytes)}; }

  explicit Staging(Index elements)
      : before_(allocator<Cpu>(), bytes_for(elements), purpose(bytes_for(elements))),
        after_(allocator<Cpu>(), bytes_for(elements), purpose(bytes_for(elements))) {}

  [[nodiscard]] void* piece() const { return before_.data(); }

  [[nodiscard]] const void* converted(Index count, Type from, Type to) const {
    if (from == to) return piece();
    with_computed(from, [&]<Real From>(From) {
      with_computed(to, [&]<Real To>(To) {
        convert<From, To, Cpu>({{before_.data(), from}, Shape(count)}, Region<To>({after_.data(), to}, Shape(count)));
      });
    });
    return after_.data();
  }

 private:
  Buffer before_;
  Buffer after_;
};

/// A parameter's value, its gradient or one buffer of its state, on the way from one slot to another.
struct Cargo {
  struct End {
    const DeviceInfo* device;
    Type type;
    Buffer* buffer;  // A source that is empty is made from `fill`.
  };

  End from;
  End to;
  Index elements;
  Purpose purpose;
  std::optional<Fill> fill = std::nullopt;

  [[nodiscard]] std::size_t bytes(const End& end) const { return elements * size_of(end.type); }

  /// Part of a GPU's buffer cannot be freed, so one that changes type there waits on the host in between.
  [[nodiscard]] bool needs_detour() const { return !to.device->is_host && from.device == to.device && !fill; }

  /// The host's pages cost nothing until they are written, so they are counted only then.
  void reserve() const {
    *to.buffer = Buffer(to.device->allocator(), bytes(to), purpose, to.device->is_host ? 0 : bytes(to));
  }

  /// Leaves the source empty.
  void carry(const Staging& staging) const {
    if (*to.buffer) return carry_pieces(staging);
    Buffer waiting;
    const End host{&device_info<Cpu>, from.type, &waiting};
    for (const Cargo& leg : {Cargo{from, host, elements, purpose}, Cargo{host, to, elements, purpose}}) {
      leg.reserve();
      leg.carry_pieces(staging);
    }
  }

 private:
  void carry_pieces(const Staging& staging) const {
    const Index from_size = size_of(from.type);
    const Index to_size = size_of(to.type);
    to.buffer->repurpose(purpose);
    for (Index first = 0, count = 0; first < elements; first += count) {
      count = std::min(Staging::piece_elements, elements - first);
      if (fill) {
        const Buffer made(from.device->allocator(), count * from_size, Staging::purpose(count * from_size));
        fill->write(*fill, made.data(), first, count);
        from.device->download(made.data(), staging.piece(), made.bytes());
      } else {
        from.device->download(from.buffer->byte(first * from_size), staging.piece(), count * from_size);
        from.buffer->give_back_front((first + count) * from_size);
      }
      to.buffer->count_front((first + count) * to_size);
      to.device->upload(staging.converted(count, from.type, to.type), to.buffer->byte(first * to_size),
                        count * to_size);
    }
    *from.buffer = {};
  }
};

}  // namespace slimgrad::detail
