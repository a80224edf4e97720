#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad::detail {

/// An element's rounding noise depends only on the key and on its position in the whole buffer. So slabs, threads and
/// the device do not change it, and a checkpoint needs only the count that the key was made from.
struct StochasticRounding {
  bool on = false;
  std::uint16_t shift = 0;
  std::uint32_t key = 0;

  static StochasticRounding of(std::uint64_t count, std::uint32_t salt) {
    const auto high = static_cast<std::uint32_t>(count >> 32);
    return {true, 0, scrambled(scrambled(static_cast<std::uint32_t>(count) + scrambled(high)) + salt)};
  }

  /// The noise for one term of a running sum. It advances by the golden ratio from term to term, so each rounding is
  /// still unbiased, and the errors of similar terms cancel far sooner than independent ones would.
  [[nodiscard]] StochasticRounding for_term(std::uint64_t term) const {
    return {on, static_cast<std::uint16_t>(term * 0x9E3779B97F4A7C15 >> 48), key};
  }

  /// The same noise, for a view that starts at element `offset`.
  [[nodiscard]] SLIMGRAD_FN StochasticRounding from(Index offset) const {
    return {on, shift, key + static_cast<std::uint32_t>(offset)};
  }

  [[nodiscard]] SLIMGRAD_FN std::uint16_t noise(std::uint32_t offset) const {
    return static_cast<std::uint16_t>((scrambled(key + offset) >> 16) + shift);
  }

 private:
  /// The multipliers are those of Wellons's lowbias32. Philox would cost more than the update that it rounds.
  SLIMGRAD_FN static std::uint32_t scrambled(std::uint32_t x) {
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
  }
};

/// Rounds up if the fraction and `noise` / 2^16 together reach 1. It saturates, and NaN gives one end or the other.
SLIMGRAD_FN std::uint8_t to_byte(float value, std::uint16_t noise) {
  // Positive floats are ordered as their bits are, and only a clamp without branches vectorises.
  constexpr std::int32_t top = 0x437F0000;  // 255
  std::int32_t word = 0;
  memcpy(&word, &value, sizeof(word));
  word &= ~(word >> 31);
  word = top + ((word - top) & (word - top) >> 31);
  memcpy(&value, &word, sizeof(word));
  return static_cast<std::uint8_t>((static_cast<std::int32_t>(value * 65536) + noise) >> 16);
}

/// A pointer to elements that are computed as T, and may be stored in low precision. The stored type is known only at
/// run time, so one compiled kernel serves float, bfloat16 and any mixture of them.
template <class T>
  requires Arithmetic<std::remove_const_t<T>>
struct Address {
  using Value = std::remove_const_t<T>;
  template <class U>
  using Like = std::conditional_t<std::is_const_v<T>, const U, U>;

  Like<void>* raw = nullptr;
  Type type = type_of<Value>;

  Address() = default;
  SLIMGRAD_FN Address(Like<void>* data, Type stored) : raw(data), type(stored) {}

  template <class S>
    requires std::same_as<Computed<std::remove_const_t<S>>, Value> && std::convertible_to<S*, Like<void>*>
  SLIMGRAD_FN Address(S* data) : raw(data), type(type_of<std::remove_const_t<S>>) {}

  template <class U>
    requires std::same_as<const U, T>
  SLIMGRAD_FN Address(const Address<U>& other) : raw(other.raw), type(other.type) {}

  SLIMGRAD_FN explicit operator bool() const { return raw != nullptr; }

  SLIMGRAD_FN Address operator+(Index count) const { return {as<char>() + count * size_of(type), type}; }

  template <class S = Value>
  [[nodiscard]] SLIMGRAD_FN Like<S>* as() const {
    return static_cast<Like<S>*>(raw);
  }

  [[nodiscard]] SLIMGRAD_FN Value get(Index i) const {
    if constexpr (Real<Value>) {
      if (is_low_precision(type))
        return type == Type::Byte ? static_cast<float>(as<std::uint8_t>()[i]) : static_cast<float>(as<bfloat16>()[i]);
    }
    return as()[i];
  }

  SLIMGRAD_FN void set(Index i, Value value, StochasticRounding rounding = {}) const {
    if constexpr (Real<Value>) {
      if (is_low_precision(type)) {
        const std::uint16_t noise = rounding.on ? rounding.noise(static_cast<std::uint32_t>(i)) : 0x8000;
        if (type == Type::Byte) {
          as<std::uint8_t>()[i] = to_byte(static_cast<float>(value), noise);
        } else {
          as<bfloat16>()[i] = rounding.on ? bfloat16::stochastic(static_cast<float>(value), noise) : bfloat16(value);
        }
        return;
      }
    }
    as()[i] = value;
  }
};

}  // namespace slimgrad::detail
