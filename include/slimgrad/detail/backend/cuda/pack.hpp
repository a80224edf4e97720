#pragma once

// A pack is the few neighbouring elements that one thread works on. Alignment decides only how it is loaded and stored.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "slimgrad/detail/backend/cuda/context.hpp"
#include "slimgrad/detail/backend/operands.hpp"

namespace slimgrad::detail::cuda {

/// Floats come in eights, which are 16 bytes in bfloat16, unless a kernel has too many operands for its registers.
template <Element T, int Operands = 1>
inline constexpr int pack_width = std::same_as<T, float> && Operands <= 8 ? 8 : 16 / sizeof(T);

template <Element T, int Width = pack_width<T>>
struct alignas(16) Pack {
  T items[Width];
};

/// A pack as it is stored in low precision.
template <int Bytes>
struct alignas(Bytes) Packed {
  std::uint32_t words[Bytes / 4];
};

/// A Source or a Target. One without data is a constant or noise, or else is skipped.
template <Element T>
struct PackOperand {
  Address<T> data;
  Index strides[max_rank] = {};
  Index step = 0;          // From one element of a pack to the next.
  Index layer_stride = 0;  // Of a reduced target, from one layer of the grid to the next.
  Index run_stride = 0;    // From one pack of a run to the next.
  Index first_noise = -1;  // For noise, the first position in the key's sequence.
  RandomKey key;
  StochasticRounding rounding;
  T constant = 0;        // For a target, what its reduction starts from.
  bool aligned = false;  // A whole pack may be moved at once.
  bool reduced = false;
  Write write = Write::Assign;
  std::int8_t joins = -1;  // An earlier target that is the same view, and writes for both.

  /// For packs along the last axis of the view. The strides are those of its other axes.
  static PackOperand along_rows(const Region<const T>& view, Write how = Write::Assign) {
    PackOperand operand;
    if (!view) return operand;
    const int last = view.shape().rank() - 1;
    operand.data = {const_cast<void*>(view.data().raw), view.data().type};
    operand.write = how;
    operand.step = view.stride(last);
    for (int axis = 0; axis < last; ++axis) operand.strides[axis] = view.layout().broadcast_stride(axis, last + 1);
    operand.find_alignment(pack_width<T>);
    return operand;
  }

  void find_alignment(int width) {
    const Index size = size_of(data.type);
    const Index unit = std::min<Index>(16, width * size);
    const auto is_whole = [&](Index stride) { return stride * size % unit == 0; };
    aligned = data && step == 1 && reinterpret_cast<std::uintptr_t>(data.raw) % unit == 0 && is_whole(layer_stride) &&
              std::all_of(strides, strides + max_rank, is_whole);
  }
};

/// Rounds both, and puts them in one word.
__device__ __forceinline__ std::uint32_t as_bfloat16s(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return bfloat16(low).bits | std::uint32_t{bfloat16(high).bits} << 16;
#endif
}

template <int Width, Element T>
__device__ __forceinline__ Pack<T, Width> repeated(T value) {
  Pack<T, Width> pack;
  for (T& item : pack.items) item = value;
  return pack;
}

/// Takes out the first item, and puts `last` at the end.
template <Element T, int Width>
__device__ __forceinline__ T shift(Pack<T, Width>& pack, T last) {
  const T first = pack.items[0];
  for (int i = 1; i < Width; ++i) pack.items[i - 1] = pack.items[i];
  pack.items[Width - 1] = last;
  return first;
}

/// Puts a pack's stored bits at the start of `to`.
template <std::unsigned_integral S, int Width>
__device__ __forceinline__ void load_bits(Address<const float> from, Index offset, Pack<float, Width>& to) {
  const auto stored = *reinterpret_cast<const Packed<sizeof(S) * Width>*>(from.as<S>() + offset);
  memcpy(to.items, &stored, sizeof(stored));
}

template <int Width>
__device__ __forceinline__ Pack<float, Width> upcast(const Pack<float, Width>& bits, Type type) {
  Packed<2 * Width> stored;
  memcpy(&stored, bits.items, sizeof(stored));
  Pack<float, Width> pack;
  if (type == Type::Byte) {
    for (int i = 0; i < Width; ++i) pack.items[i] = static_cast<float>(stored.words[i / 4] >> i % 4 * 8 & 0xFFU);
    return pack;
  }
  for (int i = 0; i < Width; ++i)
    pack.items[i] = bfloat16::from_bits(static_cast<std::uint16_t>(stored.words[i / 2] >> i % 2 * 16));
  return pack;
}

template <int Width>
__device__ __forceinline__ void store_low_precision(const Pack<float, Width>& pack, Address<float> to, Index offset,
                                                    const StochasticRounding& rounding = {}) {
  Packed<2 * Width> halves{};
  if (to.type == Type::Bfloat16 && !rounding.on) {
    for (int i = 0; i < Width; i += 2) halves.words[i / 2] = as_bfloat16s(pack.items[i], pack.items[i + 1]);
  } else {
    std::uint16_t noise[Width];
    SLIMGRAD_UNROLL(8)
    for (int i = 0; i < Width; ++i)
      noise[i] = rounding.on ? rounding.noise(static_cast<std::uint32_t>(offset) + i) : 0x8000;
    if (to.type == Type::Byte) {
      Packed<Width> bytes{};
      SLIMGRAD_UNROLL(8)
      for (int i = 0; i < Width; ++i)
        bytes.words[i / 4] |= std::uint32_t{to_byte(pack.items[i], noise[i])} << i % 4 * 8;
      *reinterpret_cast<Packed<Width>*>(to.as<std::uint8_t>() + offset) = bytes;
      return;
    }
    SLIMGRAD_UNROLL(8)
    for (int i = 0; i < Width; ++i)
      halves.words[i / 2] |= std::uint32_t{bfloat16::stochastic(pack.items[i], noise[i]).bits} << i % 2 * 16;
  }
  *reinterpret_cast<Packed<2 * Width>*>(to.as<bfloat16>() + offset) = halves;
}

/// A thread waits for memory only when it uses what it has read. So a load has two halves, and a kernel starts all its
/// loads before it finishes any.
template <int Width, Element T>
__device__ __forceinline__ Pack<T, Width> start_load(const PackOperand<T>& operand, Index offset, int size) {
  Pack<T, Width> bits{};
  if (!operand.aligned || size < Width) {
    bits.items[0] = operand.data ? operand.data.get(offset) : operand.constant;
    return bits;
  }
  if constexpr (std::same_as<T, float>) {
    if (operand.data.type == Type::Bfloat16) return load_bits<std::uint16_t>(operand.data, offset, bits), bits;
    if (operand.data.type == Type::Byte) return load_bits<std::uint8_t>(operand.data, offset, bits), bits;
  }
  return *reinterpret_cast<const Pack<T, Width>*>(operand.data.as() + offset);
}

/// A pack of fewer than `Width` elements repeats its last, so a kernel that checks its lanes sees no invented values.
template <int Width, Element T>
__device__ __forceinline__ Pack<T, Width> finish_load(const PackOperand<T>& operand, Index offset, int size,
                                                      const Pack<T, Width>& bits) {
  if (operand.aligned && size == Width) {
    if constexpr (std::same_as<T, float>) {
      if (is_low_precision(operand.data.type)) return upcast(bits, operand.data.type);
    }
    return bits;
  }
  Pack<T, Width> pack = repeated<Width>(bits.items[0]);
  // Shifting the items through keeps them in registers without a copy of the conversions for each.
  SLIMGRAD_KEEP_ROLLED
  for (int i = 1; operand.step != 0 && operand.data && i < Width; ++i)
    shift(pack, i < size ? operand.data.get(offset + i * operand.step) : pack.items[Width - 1]);
  return pack;
}

template <int Width, Element T>
__device__ __forceinline__ Pack<T, Width> load(const PackOperand<T>& operand, Index offset, int size) {
  return finish_load(operand, offset, size, start_load<Width>(operand, offset, size));
}

template <Element T, int Width>
__device__ __forceinline__ void store(const PackOperand<T>& target, Index offset, int size, Pack<T, Width> pack) {
  if (target.write == Write::Add) {
    const Pack<T, Width> old = load<Width>(target, offset, size);
    for (int i = 0; i < Width; ++i) pack.items[i] += old.items[i];
  }
  if (target.aligned && size == Width) {
    if constexpr (std::same_as<T, float>) {
      if (is_low_precision(target.data.type)) return store_low_precision(pack, target.data, offset, target.rounding);
    }
    *reinterpret_cast<Pack<T, Width>*>(target.data.as() + offset) = pack;
    return;
  }
  SLIMGRAD_KEEP_ROLLED
  for (int i = 0; i < size; ++i) target.data.set(offset + i * target.step, shift(pack, T{0}), target.rounding);
}

/// The word at that position of a key's sequence, from its block. An index into the array would put it in memory.
__device__ __forceinline__ std::uint32_t word_of(const RandomBlocks<1>& block, Index position) {
  std::uint32_t word = 0;
  for (int j = 0; j < 4; ++j) word = position % 4 == j ? block.words[j][0] : word;
  return word;
}

/// The elements that a pack has, if `left` remain from its start.
template <int Width>
__device__ __forceinline__ int pack_size(Index left) {
  return left < Width ? static_cast<int>(left) : Width;
}

}  // namespace slimgrad::detail::cuda
