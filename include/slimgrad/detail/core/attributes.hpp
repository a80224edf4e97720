#pragma once

// Every extension to C++ that the library uses outside platform/ and the GPU's kernels, spelled for g++, clang and
// nvcc. Attributes in the standard's syntax, such as [[gnu::cold]], are only hints, and are written where they apply.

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

/// The same, but not forced inline.
#ifdef __CUDACC__
#define SLIMGRAD_ANY_DEVICE __host__ __device__
#else
#define SLIMGRAD_ANY_DEVICE
#endif

/// As SLIMGRAD_FN, for one that only the CPU's kernels call.
#define SLIMGRAD_HOST_FN [[gnu::always_inline]] inline

/// Keeps the compiler from inlining or cloning a function, so that callers run the linker's one copy.
#if defined(__clang__) || defined(__CUDACC__)
#define SLIMGRAD_OPAQUE [[gnu::noinline]]
#else
#define SLIMGRAD_OPAQUE [[gnu::noipa]]
#endif

#ifdef _WIN32  // Each binary there has its own copy of everything.
#define SLIMGRAD_VISIBLE
#define SLIMGRAD_HIDDEN
#else
/// Lets one binary catch what another throws, even if they hide their symbols.
#define SLIMGRAD_VISIBLE __attribute__((visibility("default")))

/// Gives each binary its own copy, which the loader would otherwise merge with another binary's of the same name.
#define SLIMGRAD_HIDDEN __attribute__((visibility("hidden")))
#endif

#define SLIMGRAD_COLD_LAMBDA __attribute__((cold, noinline))

/// Makes an alias of an integer type a vector of that many bytes, with the usual operators.
#define SLIMGRAD_VECTOR(bytes) __attribute__((vector_size(bytes)))

/// Takes an address, then 1 if it will be written, then the cache: 3 for the first level, or 2 for the second.
#define SLIMGRAD_PREFETCH(...) __builtin_prefetch(__VA_ARGS__)

/// Sets `*result` to the sum, difference or product (`add`, `sub` or `mul`), and is true if that does not fit.
#define SLIMGRAD_OVERFLOWS(operation, a, b, result) __builtin_##operation##_overflow(a, b, result)

/// Has what `pointer` leads to stored before this line, and loaded again after it.
#define SLIMGRAD_KEEP_IN_MEMORY(pointer) asm volatile("" : : "r"(pointer) : "memory")

/// Arm's BFDOT on three packets. As assembly, it is there for a choice at run time whatever the compiler's flags.
#define SLIMGRAD_BFDOT(sum, a, b) asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b))

/// Keeps g++ for Arm from moving later loads above this line, which it does until it runs out of registers.
#if defined(__aarch64__) && !defined(__clang__) && !defined(__CUDACC__)
#define SLIMGRAD_KEEP_ORDER() asm volatile("" : :)
#else
#define SLIMGRAD_KEEP_ORDER()
#endif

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
