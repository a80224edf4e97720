#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "slimgrad/detail/backend/host_store.hpp"
#include "slimgrad/detail/plan/budget_search.hpp"
#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/policy/disk.hpp"
#include "slimgrad/policy/recompute.hpp"

namespace slimgrad::save {

/// A save policy that picks the cheapest mix of keeping, recomputing and offloading, by a fixed cost model, that keeps
/// `live_bytes` within `bytes`. If none does, the step throws OutOfMemory before it runs, with the `smallest_budget`
/// that would do. With a `folder` it offloads to a temporary file there, and otherwise only from a GPU to the host.
struct Budget {
  std::size_t bytes;
  std::string folder;

  template <detail::Number N>
  explicit Budget(N most, std::string disk = {})
      : bytes(static_cast<std::size_t>(detail::converted<Index>(std::max<N>(most, 0)))), folder(std::move(disk)) {
    if (!(static_cast<double>(most) >= 0))
      detail::fail<ValueError>("Budget: the size is ", most, " bytes but must be at least 0");
  }

  /// The provisional placement of this Budget's values, used while another Budget, given to `saving`, is searching.
  static void place(std::span<Value> values) { Recompute::place(values); }

  bool operator==(const Budget&) const = default;

 private:
  friend detail::Access;

  void search(std::span<Value> values, detail::Estimator& estimator) const {
    // Rounded down, by up to a quarter, so that a placement can be used again while the room changes a little.
    const std::size_t room =
        folder.empty() ? detail::no_limit : detail::free_disk_bytes(folder).value_or(detail::no_limit);
    const std::size_t unit = std::max<std::size_t>(std::bit_floor(room) / 4, 1);
    detail::place_within(values, estimator, bytes, room / unit * unit);
  }

  /// An H100 does about 30 T multiply-adds of float a second, while its bus moves 50 GB and a disk 3. It is 0 if there
  /// is nowhere to offload to.
  template <Device D>
  [[nodiscard]] double cost_per_byte(D /*device*/) const {
    if (detail::HasSideCopies<D>) return folder.empty() ? 600 : 10'000;
    return folder.empty() ? 0 : detail::SaveTag::usual_cost_per_byte;
  }

  template <Device D>
  [[nodiscard]] std::unique_ptr<detail::OffloadStore> open_store(D /*device*/) const {
    if constexpr (detail::HasSideCopies<D>) {
      if (folder.empty()) return detail::open_host_store<D>(true);
    }
    return detail::open_file_store<D>(folder);
  }
};

}  // namespace slimgrad::save
