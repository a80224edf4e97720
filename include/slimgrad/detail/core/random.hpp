#pragma once

#include <cstdint>

#include "slimgrad/detail/core/config.hpp"

namespace slimgrad::detail {

/// The key of a counter-based generator. It names an endless sequence of random 32-bit words, any of which can be
/// computed on its own.
struct RandomKey {
  std::uint64_t seed = 0;
  std::uint64_t draw = 0;
};

/// Philox4x32-10 (Salmon et al., 2011) on `Count` neighbouring counters, laid out so that compilers vectorise it.
/// Word `i` of a key's sequence is `words[i % 4]` of block `i / 4`.
template <int Count>
struct RandomBlocks {
  std::uint32_t words[4][Count];

  SLIMGRAD_FN RandomBlocks(RandomKey key, std::uint64_t first_block) {
    for (int i = 0; i < Count; ++i) {
      words[0][i] = static_cast<std::uint32_t>(first_block + i);
      words[1][i] = static_cast<std::uint32_t>((first_block + i) >> 32);
      words[2][i] = static_cast<std::uint32_t>(key.draw);
      words[3][i] = static_cast<std::uint32_t>(key.draw >> 32);
    }
    auto key_low = static_cast<std::uint32_t>(key.seed);
    auto key_high = static_cast<std::uint32_t>(key.seed >> 32);
    for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9U, key_high += 0xBB67AE85U) {
      for (int i = 0; i < Count; ++i) {
        const std::uint64_t first = std::uint64_t{0xD2511F53U} * words[0][i];
        const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * words[2][i];
        words[0][i] = static_cast<std::uint32_t>(second >> 32) ^ words[1][i] ^ key_low;
        words[1][i] = static_cast<std::uint32_t>(second);
        words[2][i] = static_cast<std::uint32_t>(first >> 32) ^ words[3][i] ^ key_high;
        words[3][i] = static_cast<std::uint32_t>(first);
      }
    }
  }
};

/// Maps random bits to [0, 1). The float is the double truncated, so one seed gives both types the same model.
template <Real T>
SLIMGRAD_FN T to_uniform(std::uint32_t word) {
  if constexpr (std::same_as<T, float>) {
    return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
  } else {
    return word * 0x1p-32;
  }
}

}  // namespace slimgrad::detail
