#pragma once

#include <concepts>
#include <memory>
#include <span>
#include <string>

#include "slimgrad/save/file_store.hpp"
#include "slimgrad/save/offload.hpp"
#include "slimgrad/save/spill_file.hpp"

namespace slimgrad::save {

/// Saved values wait in a private temporary file in `folder`, written and fetched ahead in the background.
struct Disk {
  std::string folder;

  static void place(std::span<Value> values) { Offload::place(values); }

  template <std::constructible_from<std::string> File = detail::SpillFile, Device D>
  [[nodiscard]] std::unique_ptr<detail::Store> open_store(D /*device*/) const {
    return std::make_unique<detail::FileStore<File>>(folder, detail::device_info<D>);
  }

  bool operator==(const Disk&) const = default;
};

}  // namespace slimgrad::save
