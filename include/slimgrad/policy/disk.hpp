#pragma once

#include <memory>
#include <span>
#include <string>

#include "slimgrad/detail/storage/file_store.hpp"
#include "slimgrad/policy/offload.hpp"

namespace slimgrad {

namespace detail::inline engine {

template <Device D>
std::unique_ptr<OffloadStore> open_file_store(const std::string& folder) {
  File file = File::temporary(folder);
  if (!file) {
    fail<FileError>("Disk: cannot make a file in '", folder, "': ", last_error().message(),
                    "; it must be a folder that exists and can be written to");
  }
  return std::make_unique<FileStore<D>>(folder, std::make_unique<File>(std::move(file)), device_info<D>,
                                        allocator<Cpu>());
}
SLIMGRAD_ENTRY_FOR_DEVICES(open_file_store);

}  // namespace detail::inline engine

namespace save {

/// A save policy that offloads saved activations to a private temporary file in `folder`. They are written and
/// prefetched in the background.
struct Disk {
  std::string folder;

  static void place(std::span<Value> values) { Offload::place(values); }

  bool operator==(const Disk&) const = default;

 private:
  friend detail::Access;

  template <Device D>
  [[nodiscard]] std::unique_ptr<detail::OffloadStore> open_store(D /*device*/) const {
    return detail::open_file_store<D>(folder);
  }
};

}  // namespace save

}  // namespace slimgrad
