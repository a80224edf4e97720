#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "slimgrad/save/host_store.hpp"
#include "slimgrad/save/keep.hpp"

namespace slimgrad {
namespace detail {

/// Sends the values that are to be kept to the policy's store, except those too small to repay the trip.
inline void move_to_store(std::span<save::Value> values) {
  constexpr std::size_t smallest = 4096;
  for (save::Value& value : values) {
    if (value.place == save::Place::Keep && value.bytes >= smallest) value.place = save::Place::Store;
  }
}

}  // namespace detail

namespace save {

/// What Keep would keep on the GPU waits in the host's memory, and travels beside the kernels. On the CPU it is Keep.
struct Offload {
  bool pinned = true;  ///< Without it no memory is locked, but the host waits for the copies.

  static void place(std::span<Value> values) {
    Keep::place(values);
    detail::move_to_store(values);
  }

  template <detail::HasSideCopies D>
  [[nodiscard]] std::unique_ptr<detail::Store> open_store(D /*device*/) const {
    return std::make_unique<detail::HostStore<D>>(pinned);
  }

  bool operator==(const Offload&) const = default;
};

}  // namespace save
}  // namespace slimgrad
