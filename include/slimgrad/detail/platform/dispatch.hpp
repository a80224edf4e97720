#pragma once

// Run-time CPU dispatch: chooses among the builds of a kernel.
//
// Kernels live in an inline namespace that is named after their file's instruction set and optimisation, so the linker
// keeps every build. As the program starts, each build offers itself, and the fastest that the processor can run wins.
// That is how slimgrad::compiled needs no -march, and why one file's flags cannot slow another's kernels.

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "slimgrad/detail/core/attributes.hpp"
#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/binaries.hpp"

#if defined(EIGEN_DONT_VECTORIZE)
#define SLIMGRAD_ISA Scalar
#elif defined(__AVX512F__) && defined(__AVX512BF16__)
#define SLIMGRAD_ISA Avx512Bf16
#elif defined(__AVX512F__)
#define SLIMGRAD_ISA Avx512
#elif defined(__AVX2__) && defined(__FMA__)
#define SLIMGRAD_ISA Avx2
#elif defined(__AVX__)
#define SLIMGRAD_ISA Avx
#else
#define SLIMGRAD_ISA Baseline
#endif

#if !defined(__OPTIMIZE__)
#define SLIMGRAD_OPTIMIZATION Debug
#elif defined(__OPTIMIZE_SIZE__) || defined(__NO_INLINE__)
#define SLIMGRAD_OPTIMIZATION Small
#else
#define SLIMGRAD_OPTIMIZATION Fast
#endif

#define SLIMGRAD_JOIN_NOW(a, b) a##b
#define SLIMGRAD_JOIN(a, b) SLIMGRAD_JOIN_NOW(a, b)

/// The name of this file's inline namespace, such as Avx2Fast.
#define SLIMGRAD_BUILD SLIMGRAD_JOIN(SLIMGRAD_ISA, SLIMGRAD_OPTIMIZATION)

#if defined(__x86_64__) && !defined(__AVX2__) && !defined(SLIMGRAD_COMPILED) && !defined(__CUDACC__) && \
    !defined(SLIMGRAD_ALLOW_BASELINE)
#pragma message( \
    "slimgrad: without AVX2 the kernels are several times slower. Link slimgrad::compiled, or compile with -O2 -march=native. Define SLIMGRAD_ALLOW_BASELINE to hide this note.")
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace slimgrad::detail {

// Both enums go from the slowest to the fastest. The baseline is SSE2 on x86-64, and NEON on Arm.
enum class Isa : std::uint8_t { Scalar, Baseline, NeonBf16, Avx, Avx2, Avx512, Avx512Bf16, Unknown };
enum class Optimization : std::uint8_t { Debug, Small, Fast };

/// The limit that the environment variable SLIMGRAD_ISA sets, or Unknown if it names no instruction set.
inline Isa isa_limit() {
  const char* const name = std::getenv("SLIMGRAD_ISA");
  if (name == nullptr || *name == '\0') return Isa::Avx512Bf16;
#ifdef __aarch64__
  if (std::strcmp(name, "neon_bf16") == 0) return Isa::NeonBf16;
  return std::strcmp(name, "neon") == 0 ? Isa::Baseline : Isa::Unknown;
#else
  if (std::strcmp(name, "avx512_bf16") == 0) return Isa::Avx512Bf16;
  if (std::strcmp(name, "avx512") == 0) return Isa::Avx512;
  if (std::strcmp(name, "avx2") == 0) return Isa::Avx2;
  return std::strcmp(name, "sse2") == 0 ? Isa::Baseline : Isa::Unknown;
#endif
}

/// Throws if SLIMGRAD_ISA is invalid. Builds are offered before `main`, where nothing may throw, so the check waits for
/// the first tensor.
[[gnu::cold]] inline void check_isa_limit() {
  if (isa_limit() != Isa::Unknown) return;
  fail<ValueError>("the environment variable SLIMGRAD_ISA is '", std::getenv("SLIMGRAD_ISA"),
                   "' but must be sse2, avx2, avx512 or avx512_bf16 on x86-64, and neon or neon_bf16 on Arm");
}

/// The best instruction set that this processor and its operating system can run.
inline Isa processor_isa() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx")) return Isa::Baseline;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::Avx;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl")) {
    return Isa::Avx2;
  }
  return __builtin_cpu_supports("avx512bf16") ? Isa::Avx512Bf16 : Isa::Avx512;
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long bfloat16_bit = 1UL << 14;  // HWCAP2_BF16, which older headers lack.
  return (getauxval(AT_HWCAP2) & bfloat16_bit) != 0 ? Isa::NeonBf16 : Isa::Baseline;
#elif defined(__aarch64__) && defined(__APPLE__)
  int has_it = 0;
  std::size_t size = sizeof(has_it);
  sysctlbyname("hw.optional.arm.FEAT_BF16", &has_it, &size, nullptr, 0);
  return has_it != 0 ? Isa::NeonBf16 : Isa::Baseline;
#else
  return Isa::Baseline;
#endif
}

/// The best build of one kernel so far.
struct BestBuild {
  std::atomic<const void*> table{nullptr};
  Isa isa = Isa::Scalar;
  Optimization optimization = Optimization::Debug;
};

/// `Key` names the kernel and not the build, so every file of a binary means the same variable. Another binary may have
/// a different kernel of the same name.
template <class Key>
SLIMGRAD_HIDDEN inline constinit BestBuild best_build{};

/// Records a build if it can run and beats the best so far. Files built for any instruction set call this on any
/// processor, so it must not be inlined into them.
SLIMGRAD_OPAQUE inline bool offer_build(BestBuild& best, const void* table, Isa isa,
                                        Optimization optimization) noexcept {
  if (isa > processor_isa() || isa > isa_limit()) return false;
  const bool is_faster = optimization != best.optimization ? optimization > best.optimization : isa > best.isa;
  if (best.table != nullptr && !is_faster) return false;
  best.isa = isa;
  best.optimization = optimization;
  best.table = table;
  return true;
}

inline namespace SLIMGRAD_BUILD {

template <class Key, const auto* Table>
SLIMGRAD_HIDDEN inline const bool is_offered = offer_build(best_build<Key>, static_cast<const void*>(Table),
                                                           Isa::SLIMGRAD_ISA, Optimization::SLIMGRAD_OPTIMIZATION);

/// Offers this file's `Table` of function pointers as a build of `Key`, and returns the best one's.
template <class Key, const auto* Table>
SLIMGRAD_HIDDEN const auto& fastest() {
  (void)&is_offered<Key, Table>;
  const void* const best = best_build<Key>.table.load(std::memory_order_acquire);
  return best != nullptr ? *static_cast<decltype(Table)>(best) : *Table;
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail
