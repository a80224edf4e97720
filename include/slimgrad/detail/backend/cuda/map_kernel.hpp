#pragma once

// The one kernel behind `map`. A thread works on packs of 16 bytes, once upcast. Alignment decides only how a pack is
// loaded and stored, never which thread has it or what is added to what, so results do not depend on where buffers lie.

#include <concepts>
#include <cstdint>
#include <utility>

#include "slimgrad/detail/backend/cuda/exchange.hpp"
#include "slimgrad/detail/backend/cuda/scalar.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cuda {

template <Element T>
struct alignas(16) Pack {
  static constexpr int width = 16 / sizeof(T);
  T items[width];
};

/// A pack of floats as it is stored in bfloat16.
struct alignas(8) Bfloat16Pack {
  bfloat16 items[Pack<float>::width];
};

/// A Source or a Target. One without data is a constant or noise, or else is skipped.
template <Element T>
struct MapOperand {
  Address<T> data;
  Index strides[max_rank] = {};
  Index step = 0;          // From one element of a pack to the next.
  Index layer_stride = 0;  // Of a reduced target, from one layer of the grid to the next.
  Index first_noise = -1;  // For noise, the first position in the key's sequence.
  RandomKey key;
  StochasticRounding rounding;
  T constant = 0;        // For a target, what its reduction starts from.
  bool aligned = false;  // A whole pack may be moved at once, which rules out bytes and stochastic rounding.
  bool reduced = false;
  Write write = Write::Assign;
  std::int8_t joins = -1;  // An earlier target that is the same view, and writes for both.
};

/// The axes that the reduced targets keep come first, and each kind runs from the innermost.
struct MapAxes {
  int rank = 0;
  int kept_rank = 0;
  int packed_axis = 0;  // Its length and strides count packs.
  Index packed_elements = 0;
  Index lengths[max_rank] = {};
  Index kept = 1;     // Positions over the kept axes,
  Index reduced = 1;  // and over the rest.
  int group = 1;      // The threads of a block that share a kept position,
  int spacing = 1;    // and how far apart they are.
};

template <Element T, int Count>
struct MapArguments {
  MapAxes axes;
  MapOperand<T> operands[Count];
};

/// Where a pack starts in each operand, and how many elements it has.
template <Element T, int Count>
struct PackPlace {
  Index offsets[Count] = {};
  int size = Pack<T>::width;

  __device__ __forceinline__ PackPlace(const MapAxes& axes, const MapOperand<T>* operands, Index kept, Index reduced) {
    Index rest = kept;
    SLIMGRAD_KEEP_ROLLED
    for (int axis = 0; axis < axes.rank; ++axis) {
      if (axis == axes.kept_rank) rest = reduced;
      Index position = rest;
      if (axis + 1 != axes.kept_rank && axis + 1 != axes.rank) {
        rest /= axes.lengths[axis];
        position -= rest * axes.lengths[axis];
      }
      const Index left = axes.packed_elements - position * Pack<T>::width;
      if (axis == axes.packed_axis && left < size) size = static_cast<int>(left);
      SLIMGRAD_UNROLL(20)
      for (int i = 0; i < Count; ++i) offsets[i] += position * operands[i].strides[axis];
    }
  }
};

template <Element T>
__device__ __forceinline__ Pack<T> repeated(T value) {
  Pack<T> pack;
  for (T& item : pack.items) item = value;
  return pack;
}

/// Takes out the first item, and puts `last` at the end.
template <Element T>
__device__ __forceinline__ T shift(Pack<T>& pack, T last) {
  const T first = pack.items[0];
  for (int i = 1; i < Pack<T>::width; ++i) pack.items[i - 1] = pack.items[i];
  pack.items[Pack<T>::width - 1] = last;
  return first;
}

template <Element T>
__device__ __forceinline__ Pack<T> load(const MapOperand<T>& operand, Index offset, int size) {
  Pack<T> pack = repeated(operand.constant);
  if (operand.aligned && size == Pack<T>::width) {
    if (!is_low_precision(operand.data.type)) return *reinterpret_cast<const Pack<T>*>(operand.data.as() + offset);
    if constexpr (std::same_as<T, float>) {
      const Bfloat16Pack stored = *reinterpret_cast<const Bfloat16Pack*>(operand.data.template as<bfloat16>() + offset);
      for (int i = 0; i < Pack<T>::width; ++i) pack.items[i] = stored.items[i];
      return pack;
    }
  }
  // Shifting the items through keeps them in registers without a copy of the conversions for each. A short pack repeats
  // its last item, so a kernel that checks its lanes sees no invented values.
  SLIMGRAD_KEEP_ROLLED
  for (int i = 0; operand.data && i < Pack<T>::width; ++i) {
    shift(pack, i < size ? operand.data.get(offset + i * operand.step) : pack.items[Pack<T>::width - 1]);
  }
  return pack;
}

template <Real T>
__device__ __forceinline__ Pack<T> draw(const MapOperand<T>& noise, Index offset) {
  Pack<T> pack;
  const Index first = noise.first_noise + offset;
  RandomBlocks<1> block(noise.key, first / 4);
  for (int i = 0; i < Pack<T>::width; ++i) {
    const Index at = first + i * noise.step;
    if (i > 0 && at / 4 != (at - noise.step) / 4) block = RandomBlocks<1>(noise.key, at / 4);
    std::uint32_t word = 0;
    for (int j = 0; j < 4; ++j) word = at % 4 == j ? block.words[j][0] : word;
    pack.items[i] = to_uniform<T>(word);
  }
  return pack;
}

template <bool MayBeNoise, Element T>
__device__ __forceinline__ Pack<T> fetch(const MapOperand<T>& source, Index offset, int size) {
  if constexpr (MayBeNoise) {
    if (source.first_noise >= 0) return draw(source, offset);
  }
  return load(source, offset, size);
}

template <Element T>
__device__ __forceinline__ void store(const MapOperand<T>& target, Index offset, int size, Pack<T> pack) {
  if (target.write == Write::Add) {
    const Pack<T> old = load(target, offset, size);
    for (int i = 0; i < Pack<T>::width; ++i) pack.items[i] += old.items[i];
  }
  if (target.aligned && size == Pack<T>::width) {
    if (!is_low_precision(target.data.type)) {
      *reinterpret_cast<Pack<T>*>(target.data.as() + offset) = pack;
    } else if constexpr (std::same_as<T, float>) {
      Bfloat16Pack rounded;
      for (int i = 0; i < Pack<T>::width; ++i) rounded.items[i] = pack.items[i];
      *reinterpret_cast<Bfloat16Pack*>(target.data.template as<bfloat16>() + offset) = rounded;
    }
    return;
  }
  SLIMGRAD_KEEP_ROLLED
  for (int i = 0; i < size; ++i) target.data.set(offset + i * target.step, shift(pack, T{0}), target.rounding);
}

template <Element T>
__device__ __forceinline__ T merged(Write write, T a, T b) {
  return write == Write::AssignMax ? max_or_nan<Scalar<T>>(a, b).value : a + b;
}

/// Runs the kernel on one pack, stores the results that are not reduced, and merges the others into `totals`.
/// All sources are loaded first, so a target may share a source's buffer.
template <std::copy_constructible Kernel, Element T, int Targets, int... From>
__device__ __forceinline__ void map_pack(const Kernel& kernel, const MapOperand<T>* operands,
                                         const PackPlace<T, sizeof...(From) + Targets>& place,
                                         Pack<T> (&totals)[Targets], std::integer_sequence<int, From...> /*sources*/) {
  const MapOperand<T>* targets = operands + sizeof...(From);
  const Pack<T> inputs[] = {fetch<TakesNoise<Kernel>>(operands[From], place.offsets[From], place.size)...};
  Pack<T> results[Targets];
  SLIMGRAD_UNROLL(4)
  for (int i = 0; i < Pack<T>::width; ++i) {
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
      for (int i = 0; i < Pack<T>::width; ++i) {
        if (i < place.size) totals[t].items[i] = merged(targets[t].write, totals[t].items[i], results[t].items[i]);
      }
    } else if (targets[t].data) {
      store(targets[t], place.offsets[sizeof...(From) + t], place.size, results[t]);
    }
  }
}

/// Merges the totals of a group's threads in a fixed order. The first of them stores the result, at `offset`.
template <Element T>
__device__ __forceinline__ void finish(const MapAxes& axes, const MapOperand<T>& target, Pack<T> total, Index offset,
                                       int size) {
  const bool to_one = axes.packed_axis >= axes.kept_rank;
  for (int i = 1; i < Pack<T>::width; ++i) {
    if (to_one) total.items[0] = merged(target.write, total.items[0], total.items[i]);
  }
  SLIMGRAD_KEEP_ROLLED
  for (int distance = axes.spacing; distance < axes.spacing * axes.group; distance *= 2) {
    for (int i = 0; i < Pack<T>::width; ++i) {
      if (i == 0 || !to_one) total.items[i] = merged(target.write, total.items[i], exchange(total.items[i], distance));
    }
  }
  if (offset >= 0) store(target, offset + blockIdx.y * target.layer_stride, to_one ? 1 : size, total);
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
__global__ void __launch_bounds__(most_threads, 2)
    map_kernel(const Kernel kernel, const __grid_constant__ MapArguments<T, Sources + Targets> arguments) {
  const MapAxes& axes = arguments.axes;
  const MapOperand<T>* targets = arguments.operands + Sources;
  const int member = static_cast<int>(threadIdx.x) / axes.spacing % axes.group;
  const Index own = threadIdx.x % axes.spacing + threadIdx.x / (axes.spacing * axes.group) * axes.spacing;
  const Index per_block = blockDim.x / axes.group;

  // The whole block takes every iteration of this loop, because `finish` needs all of its threads.
  for (Index first = blockIdx.x * per_block; first < axes.kept; first += gridDim.x * per_block) {
    const Index kept = first + own;
    Pack<T> totals[Targets];
    for (int t = 0; t < Targets; ++t) totals[t] = repeated(targets[t].constant);
    SLIMGRAD_KEEP_ROLLED
    for (Index at = blockIdx.y * axes.group + member; kept < axes.kept && at < axes.reduced;
         at += gridDim.y * axes.group) {
      map_pack(kernel, arguments.operands, {axes, arguments.operands, kept, at}, totals,
               std::make_integer_sequence<int, Sources>());
    }
    if (axes.kept_rank == axes.rank) continue;
    const PackPlace<T, Targets> place(axes, targets, kept, 0);
    SLIMGRAD_UNROLL(8)
    for (int t = 0; t < Targets; ++t) {
      if (!targets[t].reduced) continue;
      finish(axes, targets[t], totals[t], member == 0 && kept < axes.kept ? place.offsets[t] : -1, place.size);
    }
  }
}

}  // namespace slimgrad::detail::cuda
