#pragma once

// The one kernel behind `map`. Alignment never decides which thread has a pack or what is added to what, so results do
// not depend on where buffers lie.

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
  Index kept = 1;           // Positions over the kept axes,
  Index reduced = 1;        // and over the rest.
  int group = 1;            // The threads of a block that share a kept position,
  int spacing = 1;          // and how far apart they are.
  bool fits_int32 = false;  // Whether all positions and strides do.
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
  int size = Width;

  __device__ __forceinline__ PackPlace(const MapAxes& axes, const PackOperand<T>* operands, Index kept, Index reduced) {
    axes.fits_int32 ? locate<std::uint32_t>(axes, operands, kept, reduced)
                    : locate<Index>(axes, operands, kept, reduced);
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
      if (axis == axes.packed_axis) size = pack_size<Width>(axes.packed_elements - Index{position} * Width);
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
__device__ __forceinline__ Pack<T, Width> fetch(const PackOperand<T>& source, Index offset, int size) {
  if constexpr (MayBeNoise) {
    if (source.first_noise >= 0) return draw<Width>(source, offset);
  }
  return load<Width>(source, offset, size);
}

template <Element T>
__device__ __forceinline__ T merged(Write write, T a, T b) {
  return write == Write::AssignMax ? max_or_nan<Scalar<T>>(a, b).value : a + b;
}

/// Runs the kernel on one pack, stores the results that are not reduced, and merges the others into `totals`.
/// All sources are loaded first, so a target may share a source's buffer.
template <std::copy_constructible Kernel, Element T, int Width, int Targets, int... From>
__device__ __forceinline__ void map_pack(const Kernel& kernel, const PackOperand<T>* operands,
                                         const PackPlace<T, Width, sizeof...(From) + Targets>& place,
                                         Pack<T, Width> (&totals)[Targets],
                                         std::integer_sequence<int, From...> /*sources*/) {
  const PackOperand<T>* targets = operands + sizeof...(From);
  const Pack<T, Width> inputs[] = {
      fetch<Width, TakesNoise<Kernel>>(operands[From], place.offsets[From], place.size)...};
  Pack<T, Width> results[Targets];
  SLIMGRAD_UNROLL(8)
  for (int i = 0; i < Width; ++i) {
    Lanes<Scalar<T>, Targets> lanes{kernel(Scalar<T>(inputs[From].items[i])...)};
    for (int t = 0; t < Targets; ++t) {
      for (int later = t + 1; later < Targets; ++later) {
        if (targets[later].joins == t) lanes[t] += lanes[later];
      }
      results[t].items[i] = lanes[t].value;
    }
  }
  SLIMGRAD_UNROLL(8)
  for (int t = 0; t < Targets; ++t) {
    if (targets[t].reduced) {
      for (int i = 0; i < Width; ++i) {
        if (i < place.size) totals[t].items[i] = merged(targets[t].write, totals[t].items[i], results[t].items[i]);
      }
    } else if (targets[t].data) {
      store(targets[t], place.offsets[sizeof...(From) + t], place.size, results[t]);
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
  for (int distance = axes.spacing; distance < axes.spacing * axes.group; distance *= 2) {
    for (int i = 0; i < Width; ++i) {
      if (i == 0 || !to_one) total.items[i] = merged(target.write, total.items[i], exchange(total.items[i], distance));
    }
  }
  if (offset >= 0) store(target, offset, to_one ? 1 : size, total);
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
__device__ __forceinline__ void map_layer(const Kernel& kernel, const MapArguments<T, Sources + Targets>& arguments,
                                          Index layer, Index layers) {
  constexpr int width = pack_width<T, Sources + Targets>;
  const MapAxes& axes = arguments.axes;
  const PackOperand<T>* targets = arguments.operands + Sources;
  const int member = static_cast<int>(threadIdx.x) / axes.spacing % axes.group;
  const Index own = threadIdx.x % axes.spacing + threadIdx.x / (axes.spacing * axes.group) * axes.spacing;
  const Index per_block = blockDim.x / axes.group;

  // The whole block takes every iteration of this loop, because `finish` needs all of its threads.
  for (Index first = blockIdx.x * per_block; first < axes.kept; first += gridDim.x * per_block) {
    const Index kept = first + own;
    Pack<T, width> totals[Targets];
    for (int t = 0; t < Targets; ++t) totals[t] = repeated<width>(targets[t].constant);
    SLIMGRAD_KEEP_ROLLED
    for (Index at = layer * axes.group + member; kept < axes.kept && at < axes.reduced; at += layers * axes.group) {
      map_pack(kernel, arguments.operands, PackPlace<T, width, Sources + Targets>(axes, arguments.operands, kept, at),
               totals, std::make_integer_sequence<int, Sources>());
    }
    if (axes.kept_rank == axes.rank) continue;
    const PackPlace<T, width, Targets> place(axes, targets, kept, 0);
    SLIMGRAD_UNROLL(8)
    for (int t = 0; t < Targets; ++t) {
      if (!targets[t].reduced) continue;
      finish(axes, targets[t], totals[t],
             member == 0 && kept < axes.kept ? place.offsets[t] + layer * targets[t].layer_stride : -1, place.size);
    }
  }
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
__global__ void __launch_bounds__(most_threads, 2)
    map_kernel(const Kernel kernel, const __grid_constant__ MapArguments<T, Sources + Targets> arguments) {
  map_layer<Sources, Targets>(kernel, arguments, blockIdx.y, gridDim.y);
}

/// Copies that reduce, one for each layer of the grid.
template <Element T>
struct Merges {
  static constexpr int most = 4;
  MapArguments<T, 2> each[most];
};

template <Element T>
__global__ void __launch_bounds__(most_threads, 2) merge_kernel(const __grid_constant__ Merges<T> merges) {
  map_layer<1, 1>(Identity{}, merges.each[blockIdx.y], 0, 1);
}

}  // namespace slimgrad::detail::cuda
