#pragma once

// Decodes weights that are stored in a Format.

#include <cstdint>

#include "slimgrad/detail/backend/cuda/walk.hpp"
#include "slimgrad/detail/core/formats.hpp"

namespace slimgrad::detail::cuda {

/// A thread decodes `Width` elements. More than one must lie in one half of a group, whose scales are then read once.
/// Its offsets are those of the run or its id, of the first element in the run, and of the result.
template <Real T, int Width>
struct Decode {
  Coded from;
  Runs runs;
  const std::int64_t* ids;
  IdRange range;
  PackOperand<T> to;

  __device__ void operator()(const Index* at) const {
    const Index run = ids != nullptr ? range.position(ids[at[0]]) : at[0];
    const Index first = from.offset + run * runs.pitch + at[1];
    if constexpr (Width == 1) {
      to.data.set(at[2], run < 0 ? 0 : decode_element(from.format, from.data, first));
    } else {
      using enum Format;
      Pack<T, Width> pack{};
      if (run >= 0) decode_one_of<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K>(first, pack);
      store(to, at[2], Width, pack);
    }
  }

  template <Format F, Format... Others>
  __device__ __forceinline__ void decode_one_of(Index first, Pack<T, Width>& pack) const {
    if constexpr (sizeof...(Others) > 0) {
      if (from.format != F) return decode_one_of<Others...>(first, pack);
    }
    const BlockGroup<F> group(from.data, first / group_size);
    const auto start = static_cast<int>(first % 16);
    SLIMGRAD_UNROLL(8)
    for (int i = 0; i < Width; ++i) pack.items[i] = first % group_size < 16 ? group(0, start + i) : group(1, start + i);
  }
};

template <Real T>
void decode(const Coded& from, const Runs& runs, const Ids* ids, Address<T> to) {
  const Shape whole(ids != nullptr ? ids->view.size() : runs.count, runs.length);
  const Ids given = ids != nullptr ? *ids : Ids{};
  const auto in_packs_of = [&]<int Width>(std::integral_constant<int, Width>) {
    const Shape shape(whole[0], whole[1] / Width);
    Layout places(shape);
    places.strides = {runs.length, Width};
    for_each_position<3>(
        shape,
        {counting(shape, 0, ids != nullptr ? ids->view.stride(0) : 1), counting(shape, 1, Width * runs.step), places},
        Decode<T, Width>{from, runs, given.view.data(), {given, runs.count}, PackOperand<T>::along_rows({to, whole})});
  };
  const bool in_packs = info_of(from.format).block > 1 && (from.offset | runs.pitch | runs.length) % pack_width<T> == 0;
  in_packs ? in_packs_of(std::integral_constant<int, pack_width<T>>()) : in_packs_of(std::integral_constant<int, 1>());
}

}  // namespace slimgrad::detail::cuda
