#pragma once

#include <memory>
#include <span>

#include "slimgrad/detail/backend/host_store.hpp"
#include "slimgrad/policy/keep.hpp"

namespace slimgrad::save {

/// A save policy that offloads to host memory what Keep would store on the GPU. The copies overlap with the kernels. On
/// the CPU it is the same as Keep.
struct Offload {
  bool pinned = true;  ///< Whether to use page-locked memory. Without it the host waits for the copies.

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
