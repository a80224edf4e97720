#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace slimgrad::detail {

/// A hash that is the same in every process. It is no defence against an attacker.
struct Digest {
  std::uint64_t value = 0xCBF29CE484222325;

  template <std::integral... Numbers>
  Digest& add(Numbers... numbers) {
    (mix(static_cast<std::uint64_t>(numbers)), ...);
    return *this;
  }

  template <class Range>
    requires std::integral<std::remove_cvref_t<decltype(*std::declval<Range>().begin())>>
  Digest& add(const Range& numbers) {
    for (const auto number : numbers) add(number);
    return add(-1);
  }

 private:
  void mix(std::uint64_t number) {
    value = (value ^ number) * 0x9E3779B97F4A7C15;
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93;
    value ^= value >> 32;
  }
};

}  // namespace slimgrad::detail
