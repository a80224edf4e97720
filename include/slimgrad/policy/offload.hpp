#pragma once

#include <memory>
#include <span>

#include "slimgrad/detail/backend/host_store.hpp"
#include "slimgrad/policy/keep.hpp"

namespace slimgrad::save {

/// What Keep would keep on the GPU waits in the host's memory, and travels beside the kernels. On the CPU it is Keep.
struct Offload {
  bool pinned = true;  ///< Without it no memory is locked, but the host waits for the copies.

  static void place(std::span<Value> values) {
    Keep::place(values);
    detail::move_to_store(values);
  }

  bool operator==(const Offload&) const = default;

 private:
  friend detail::Access;

  template <detail::HasSideCopies D>
  [[nodiscard]] std::unique_ptr<detail::OffloadStore> open_store(D /*device*/) const {
    return detail::open_host_store<D>(pinned);
  }
};

}  // namespace slimgrad::save
