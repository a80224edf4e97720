#pragma once

// Turns elements in a Format into dense ones.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "slimgrad/detail/backend/cpu/indexing.hpp"
#include "slimgrad/detail/backend/cpu/simd.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD {

/// For a Q format, `first` and `count` are whole groups. T is float or bfloat16.
template <Format F, Real T>
void decode_groups(const void* __restrict data, Index first, Index count, T* __restrict to) {
  using V = Simd<float>;
  if constexpr (info_of(F).block == 1) {
    for (Index i = 0; i < count; ++i) to[i] = decode_element<F>(data, first + i);
  } else {
    for (Index done = 0; done < count; done += group_size) {
      const BlockGroup<F> group(data, static_cast<Index>(static_cast<std::size_t>(first + done) / group_size));
      SLIMGRAD_UNROLL(2)
      for (int half = 0; half < 2; ++half) {
        std::int8_t integers[16];
        SLIMGRAD_UNROLL(1)
        for (int i = 0; i < 16; ++i) integers[i] = static_cast<std::int8_t>(group.integer(half, i));
        for (int i = 0; i < 16; i += V::width) {
          const V scaled = V(group.scale(half)) * V::load(integers + i);
          (BlockGroup<F>::has_shift ? scaled + V(group.shift()) : scaled).store_normal(to + done + (16 * half + i));
        }
      }
    }
  }
}

/// Decodes `count` elements from the `first`, which lie `step` apart.
template <Real T>
[[gnu::noinline]] void decode_run(const Coded& from, Index first, Index count, Index step, T* to) {
  using Decoded = std::conditional_t<std::same_as<T, double>, float, T>;
  using Decode = void (*)(const void*, Index, Index, Decoded*);
  static constexpr auto decoders = []<int... F>(std::integer_sequence<int, F...>) {
    return std::array<Decode, format_count>{decode_groups<static_cast<Format>(F), Decoded>...};
  }(std::make_integer_sequence<int, format_count>());
  const Decode decoder = decoders[static_cast<int>(from.format)];
  const Index group = from.format >= Format::Q8_0 ? group_size : 1;
  first += from.offset;
  if constexpr (std::same_as<T, Decoded>) {
    if (step == 1 && ((first | count) & (group - 1)) == 0) return decoder(from.data, first, count, to);
  }
  constexpr Index most = 512;
  Decoded values[most];
  for (Index some = 0; count > 0; first += some * step, to += some, count -= some) {
    const Index skipped = first & (group - 1);
    some = std::min(count, most - skipped);
    if (step == 1) decoder(from.data, first - skipped, (skipped + some + group - 1) & -group, values);
    for (Index i = 0; step != 1 && i < some; ++i) decoder(from.data, first + i * step, 1, values + i);
    std::copy_n(values + skipped, some, to);
  }
}

template <Real T>
void decode(const Coded& from, const Runs& runs, const Ids* ids, T* to) {
  const Index count = ids != nullptr ? ids->view.size() : runs.count;
  const Index total = count * runs.length;
  const int tasks = tasks_for_copying(total);
  run_tasks(tasks, [&](int task) {
    const Range mine = even_part(total, 256, task, tasks);
    for (Index at = mine.begin, some = 0; at < mine.end; at += some) {
      const Index start = at % runs.length;
      const Index run =
          ids != nullptr ? IdRange(*ids, runs.count).position(ids->view(at / runs.length, 0)) : at / runs.length;
      some = std::min(runs.length - start, mine.end - at);
      if (run < 0) std::fill_n(to + at, some, T(0));
      if (run >= 0) decode_run(from, run * runs.pitch + start * runs.step, some, runs.step, to + at);
    }
  });
}

}  // namespace slimgrad::detail::cpu::inline SLIMGRAD_BUILD
