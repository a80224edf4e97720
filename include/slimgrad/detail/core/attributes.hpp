#pragma once

// Compiler attributes and pragmas, spelled for g++, clang and nvcc.

#if defined(__CUDACC__) && !defined(SLIMGRAD_CUDA)
#define SLIMGRAD_CUDA
#endif

// g++ and clang say in different ways that AddressSanitizer is on.
#if defined(__SANITIZE_ADDRESS__)
#define SLIMGRAD_ADDRESS_SANITIZER true
#elif defined(__has_feature)
#define SLIMGRAD_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define SLIMGRAD_ADDRESS_SANITIZER false
#endif

/// Marks a function that kernels call: always inlined, and callable on every device.
#ifdef __CUDACC__
#define SLIMGRAD_FN __host__ __device__ __forceinline__
#else
#define SLIMGRAD_FN [[gnu::always_inline]] inline
#endif

/// The same, for one that only the CPU's kernels call.
#define SLIMGRAD_HOST_FN [[gnu::always_inline]] inline

/// Keeps the compiler from inlining or cloning a function, so that callers run the linker's one copy.
#if defined(__clang__) || defined(__CUDACC__)
#define SLIMGRAD_OPAQUE [[gnu::noinline]]
#else
#define SLIMGRAD_OPAQUE [[gnu::noipa]]
#endif

/// Lets one binary catch what another throws, even if they hide their symbols.
#define SLIMGRAD_VISIBLE __attribute__((visibility("default")))

/// Gives each binary its own copy, which the loader would otherwise merge with another binary's of the same name.
#define SLIMGRAD_HIDDEN __attribute__((visibility("hidden")))

#define SLIMGRAD_PRAGMA(text) _Pragma(#text)

/// Unrolls the loop that follows, so that the arrays that it indexes can live in registers.
#ifdef __CUDA_ARCH__
#define SLIMGRAD_UNROLL(most) SLIMGRAD_PRAGMA(unroll)
#elif defined(__CUDACC__)  // nvcc passes the host compiler's pragma on, but warns that it does not know it.
#define SLIMGRAD_UNROLL(most) \
  SLIMGRAD_PRAGMA(nv_diag_suppress 1675) SLIMGRAD_PRAGMA(GCC unroll most) SLIMGRAD_PRAGMA(nv_diag_default 1675)
#else
#define SLIMGRAD_UNROLL(most) SLIMGRAD_PRAGMA(GCC unroll most)
#endif

#ifdef __CUDA_ARCH__
#define SLIMGRAD_KEEP_ROLLED SLIMGRAD_PRAGMA(unroll 1)
#else
#define SLIMGRAD_KEEP_ROLLED
#endif
