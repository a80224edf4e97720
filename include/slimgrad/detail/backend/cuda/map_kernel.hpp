#pragma once

// The one kernel behind `map`. Alignment never decides which thread has a pack or what is added to what, so results do
// not depend on where buffers lie.
//
// Finding a pack in every operand takes more instructions than most kernels do. So a thread takes a run of packs along
// one axis, finds only the first, and reads only once what stays the same along the run.

#include <concepts>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/cuda/scalar.hpp"
#include "slimgrad/detail/backend/cuda/walk.hpp"

namespace slimgrad::detail::cuda {

/// The axes that the reduced targets keep come first, and each kind runs from the innermost.
struct MapAxes {
  int rank = 0;
  int kept_rank = 0;
  int packed_axis = 0;  // Its length and strides count packs.
  Index packed_elements = 0;
  Divisor lengths[max_rank] = {};
  Index kept = 1;           // Positions over the kept axes at which a thread starts,
  Index reduced = 1;        // and all those over the rest.
  int group_bits = 0;       // Two to this power of a block's threads share a kept position,
  int spacing_bits = 0;     // and they are two to this power apart.
  bool fits_int32 = false;  // Whether all positions and strides do.
  // A run goes through the reduced positions, or through the kept ones if nothing is reduced.
  Index run_step = 0;
  Index run_end = 0;
  Index run_elements = 0;   // How far a step goes along the packed axis.
  bool is_straight = true;  // Whether its steps stay on one axis. If not, each pack is a run of its own.

  [[nodiscard]] SLIMGRAD_FN int group() const { return 1 << group_bits; }
  [[nodiscard]] SLIMGRAD_FN int spacing() const { return 1 << spacing_bits; }
  [[nodiscard]] SLIMGRAD_FN bool reduces() const { return kept_rank < rank; }
};

template <Element T, int Count>
struct MapArguments {
  MapAxes axes;
  PackOperand<T> operands[Count];
};

/// Where a pack starts in each operand, and how many elements it has.
template <Element T, int Width, int Count>
struct PackPlace {
  Index offsets[Count] = {};
  Index left = 0;  // From its start to the end of the packed axis.

  __device__ __forceinline__ PackPlace(const MapAxes& axes, const PackOperand<T>* operands, Index kept, Index reduced) {
    axes.fits_int32 ? locate<std::uint32_t>(axes, operands, kept, reduced)
                    : locate<Index>(axes, operands, kept, reduced);
  }

  [[nodiscard]] __device__ __forceinline__ int size() const { return pack_size<Width>(left); }

  __device__ __forceinline__ void advance(const MapAxes& axes, const PackOperand<T>* operands) {
    left -= axes.run_elements;
    SLIMGRAD_UNROLL(20)
    for (int i = 0; i < Count; ++i) offsets[i] += operands[i].run_stride;
  }

  template <std::integral N>
  __device__ __forceinline__ void locate(const MapAxes& axes, const PackOperand<T>* operands, Index kept,
                                         Index reduced) {
    auto rest = static_cast<N>(kept);
    SLIMGRAD_KEEP_ROLLED
    for (int axis = 0; axis < axes.rank; ++axis) {
      if (axis == axes.kept_rank) rest = static_cast<N>(reduced);
      const Divisor& length = axes.lengths[axis];
      N position = rest;
      if (axis + 1 != axes.kept_rank && axis + 1 != axes.rank) {
        rest = std::same_as<N, Index> ? rest / static_cast<N>(length.value)
                                      : length.divide_int32(static_cast<std::uint32_t>(rest));
        position -= rest * static_cast<N>(length.value);
      }
      if (axis == axes.packed_axis) left = axes.packed_elements - Index{position} * Width;
      SLIMGRAD_UNROLL(20)
      for (int i = 0; i < Count; ++i) offsets[i] += Index{position} * static_cast<N>(operands[i].strides[axis]);
    }
  }
};

template <int Width, Real T>
__device__ __forceinline__ Pack<T, Width> draw(const PackOperand<T>& noise, Index offset) {
  Pack<T, Width> pack{};
  const Index first = noise.first_noise + offset;
  RandomBlocks<1> block(noise.key, first / 4);
  SLIMGRAD_KEEP_ROLLED
  for (int i = 0; i < Width; ++i) {
    const Index at = first + i * noise.step;
    if (i > 0 && at / 4 != (at - noise.step) / 4) block = RandomBlocks<1>(noise.key, at / 4);
    shift(pack, to_uniform<T>(word_of(block, at)));
  }
  return pack;
}

template <int Width, bool MayBeNoise, Element T>
__device__ __forceinline__ Pack<T, Width> fetch(const PackOperand<T>& source, Index offset, int size,
                                                const Pack<T, Width>& started) {
  if constexpr (MayBeNoise) {
    if (source.first_noise >= 0) return draw<Width>(source, offset);
  }
  return finish_load(source, offset, size, started);
}

template <Element T>
__device__ __forceinline__ T merged(Write write, T a, T b) {
  return write == Write::AssignMax ? max_or_nan<Scalar<T>>(a, b).value : a + b;
}

/// Runs the kernel on one pack, stores the results that are not reduced, and merges the others into `totals`.
/// All sources are loaded first, so a target may share a source's buffer. Unless the pack `opens` a run, `inputs`
/// holds those of the one before.
template <std::copy_constructible Kernel, Element T, int Width, int Targets, int... From>
__device__ __forceinline__ void map_pack(const Kernel& kernel, const PackOperand<T>* operands,
                                         const PackPlace<T, Width, sizeof...(From) + Targets>& place, bool opens,
                                         Pack<T, Width> (&inputs)[sizeof...(From)], Pack<T, Width> (&totals)[Targets],
                                         std::integer_sequence<int, From...> /*sources*/) {
  constexpr int sources = sizeof...(From);
  const PackOperand<T>* targets = operands + sources;
  const int size = place.size();
  SLIMGRAD_UNROLL(20)
  for (int i = 0; i < sources; ++i) {
    if (opens || operands[i].run_stride != 0) inputs[i] = start_load<Width>(operands[i], place.offsets[i], size);
  }
  SLIMGRAD_UNROLL(20)
  for (int i = 0; i < sources; ++i) {
    if (opens || operands[i].run_stride != 0)
      inputs[i] = fetch<Width, TakesNoise<Kernel>>(operands[i], place.offsets[i], size, inputs[i]);
  }
  Pack<T, Width> results[Targets];
  SLIMGRAD_UNROLL(8)
  for (int i = 0; i < Width; ++i) {
    const Lanes<Scalar<T>, Targets> lanes{kernel(Scalar<T>(inputs[From].items[i])...)};
    for (int t = 0; t < Targets; ++t) results[t].items[i] = lanes[t].value;
  }
  SLIMGRAD_UNROLL(8)
  for (int t = 0; t < Targets; ++t) {
    SLIMGRAD_UNROLL(8)
    for (int later = t + 1; later < Targets; ++later) {
      if (targets[later].joins != t) continue;
      for (int i = 0; i < Width; ++i) results[t].items[i] += results[later].items[i];
    }
    // The usual reduction is spared the tests of each element.
    if (targets[t].reduced && targets[t].write != Write::AssignMax && size == Width) {
      for (int i = 0; i < Width; ++i) totals[t].items[i] += results[t].items[i];
    } else if (targets[t].reduced) {
      for (int i = 0; i < Width; ++i) {
        if (i < size) totals[t].items[i] = merged(targets[t].write, totals[t].items[i], results[t].items[i]);
      }
    } else if (targets[t].data) {
      store(targets[t], place.offsets[sources + t], size, results[t]);
    }
  }
}

/// Merges the totals of a group's threads in a fixed order. The first of them stores the result, at `offset`.
template <Element T, int Width>
__device__ __forceinline__ void finish(const MapAxes& axes, const PackOperand<T>& target, Pack<T, Width> total,
                                       Index offset, int size) {
  const bool to_one = axes.packed_axis >= axes.kept_rank;
  for (int i = 1; i < Width; ++i) {
    if (to_one) total.items[0] = merged(target.write, total.items[0], total.items[i]);
  }
  SLIMGRAD_KEEP_ROLLED
  for (int distance = axes.spacing(); distance < axes.spacing() * axes.group(); distance *= 2) {
    for (int i = 0; i < Width; ++i) {
      if (i == 0 || !to_one) total.items[i] = merged(target.write, total.items[i], exchange(total.items[i], distance));
    }
  }
  if (offset >= 0) store(target, offset, to_one ? 1 : size, total);
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
__device__ __forceinline__ void map_layer(const Kernel& kernel, const MapArguments<T, Sources + Targets>& arguments,
                                          Index layer) {
  constexpr int width = pack_width<T, Sources + Targets>;
  const MapAxes& axes = arguments.axes;
  const PackOperand<T>* targets = arguments.operands + Sources;
  const auto thread = static_cast<int>(threadIdx.x);
  const int member = thread >> axes.spacing_bits & (axes.group() - 1);
  const int own =
      (thread & (axes.spacing() - 1)) + (thread >> axes.spacing_bits >> axes.group_bits << axes.spacing_bits);
  const Index per_block = blockDim.x >> axes.group_bits;

  // The whole block takes every iteration of this loop, because `finish` needs all of its threads.
  for (Index first = blockIdx.x * per_block; first < axes.kept; first += gridDim.x * per_block) {
    const Index kept = first + own;
    Pack<T, width> totals[Targets];
    for (int t = 0; t < Targets; ++t) totals[t] = repeated<width>(targets[t].constant);
    Index at = axes.reduces() ? layer * axes.group() + member : kept;
    SLIMGRAD_KEEP_ROLLED
    while (kept < axes.kept && at < axes.run_end) {
      PackPlace<T, width, Sources + Targets> place(axes, arguments.operands, kept, at);
      Pack<T, width> inputs[Sources];
      SLIMGRAD_KEEP_ROLLED
      for (bool opens = true;; opens = false, place.advance(axes, arguments.operands)) {
        at += axes.run_step;
        map_pack(kernel, arguments.operands, place, opens, inputs, totals, std::make_integer_sequence<int, Sources>());
        if (!axes.is_straight || at >= axes.run_end) break;
      }
    }
    if (!axes.reduces()) continue;
    const PackPlace<T, width, Targets> place(axes, targets, kept, 0);
    SLIMGRAD_UNROLL(8)
    for (int t = 0; t < Targets; ++t) {
      if (!targets[t].reduced) continue;
      finish(axes, targets[t], totals[t],
             member == 0 && kept < axes.kept ? place.offsets[t] + layer * targets[t].layer_stride : -1, place.size());
    }
  }
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
__global__ void __launch_bounds__(most_threads, 2)
    map_kernel(const Kernel kernel, const __grid_constant__ MapArguments<T, Sources + Targets> arguments) {
  map_layer<Sources, Targets>(kernel, arguments, blockIdx.y);
}

/// Copies that reduce, one for each layer of the grid.
template <Element T>
struct Merges {
  static constexpr int most = 4;
  MapArguments<T, 2> each[most];
};

template <Element T>
__global__ void __launch_bounds__(most_threads, 2) merge_kernel(const __grid_constant__ Merges<T> merges) {
  map_layer<1, 1>(Identity{}, merges.each[blockIdx.y], 0);
}

}  // namespace slimgrad::detail::cuda
