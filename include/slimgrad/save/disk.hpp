#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "slimgrad/save/file_store.hpp"
#include "slimgrad/save/keep.hpp"
#include "slimgrad/save/spill_file.hpp"

namespace slimgrad {
namespace detail {

/// Sends what Keep would keep to the policy's store, except values too small to repay the trip.
inline void place_in_store(std::span<save::Value> values) {
  constexpr std::size_t smallest = 4096;
  save::Keep::place(values);
  for (save::Value& value : values) {
    if (value.place == save::Place::Keep && value.bytes >= smallest) value.place = save::Place::Store;
  }
}

}  // namespace detail

namespace save {

/// Saved values wait in a private temporary file in `folder`, written and fetched ahead in the background.
struct Disk {
  std::string folder;

  static void place(std::span<Value> values) { detail::place_in_store(values); }

  template <std::constructible_from<std::string> File = detail::SpillFile>
  [[nodiscard]] std::unique_ptr<detail::Store> open_store() const {
    return std::make_unique<detail::FileStore<File>>(folder);
  }

  bool operator==(const Disk&) const = default;
};

}  // namespace save
}  // namespace slimgrad
