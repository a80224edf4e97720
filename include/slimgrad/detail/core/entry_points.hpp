#pragma once

// The engine's entry points are the function templates in `inline namespace engine`. They take edges, shapes and
// type-erased policies, never a user's types, so each has only a few instantiations. A SLIMGRAD_ENTRY line lists them.
//
// With the headers alone those lines do nothing, and a file compiles what it calls. With slimgrad::compiled they are
// `extern template` declarations, and the files of src/ turn the same lines into definitions.

#define SLIMGRAD_DECLARE_ENTRY(...) extern template decltype(__VA_ARGS__) __VA_ARGS__
#define SLIMGRAD_DEFINE_ENTRY(...) template decltype(__VA_ARGS__) __VA_ARGS__
#define SLIMGRAD_IGNORE_ENTRY(...) static_assert(true)

/// Lists one instantiation that does not compute on the GPU.
#ifndef SLIMGRAD_ENTRY
#ifdef SLIMGRAD_COMPILED
#define SLIMGRAD_ENTRY SLIMGRAD_DECLARE_ENTRY
#else
#define SLIMGRAD_ENTRY SLIMGRAD_IGNORE_ENTRY
#endif
#endif

/// Lists one instantiation that computes on the GPU. Only the GPU tests compile those separately.
#ifndef SLIMGRAD_GPU_ENTRY
#ifdef SLIMGRAD_COMPILED_CUDA
#define SLIMGRAD_GPU_ENTRY SLIMGRAD_DECLARE_ENTRY
#else
#define SLIMGRAD_GPU_ENTRY SLIMGRAD_IGNORE_ENTRY
#endif
#endif

/// Lists `name<arguments..., D>` for each device.
#define SLIMGRAD_ENTRY_WITH(name, ...)    \
  SLIMGRAD_ENTRY(name<__VA_ARGS__, Cpu>); \
  SLIMGRAD_GPU_ENTRY(name<__VA_ARGS__, Cuda>)

/// Lists `name<D>` for each device.
// NOLINTBEGIN(bugprone-macro-parentheses): a template's name cannot be in parentheses
#define SLIMGRAD_ENTRY_FOR_DEVICES(name) \
  SLIMGRAD_ENTRY(name<Cpu>);             \
  SLIMGRAD_GPU_ENTRY(name<Cuda>)
// NOLINTEND(bugprone-macro-parentheses)

// These list `name<T, D>` for each device, and for each type of the concept that they are named after.

#define SLIMGRAD_ENTRY_FOR_FLOATING_POINT(name) \
  SLIMGRAD_ENTRY_WITH(name, float);             \
  SLIMGRAD_ENTRY_WITH(name, double)

#define SLIMGRAD_ENTRY_FOR_REAL(name)      \
  SLIMGRAD_ENTRY_FOR_FLOATING_POINT(name); \
  SLIMGRAD_ENTRY_WITH(name, bfloat16)

#define SLIMGRAD_ENTRY_FOR_ARITHMETIC(name) \
  SLIMGRAD_ENTRY_FOR_FLOATING_POINT(name);  \
  SLIMGRAD_ENTRY_WITH(name, std::int64_t)

#define SLIMGRAD_ENTRY_FOR_ELEMENT(name) \
  SLIMGRAD_ENTRY_FOR_REAL(name);         \
  SLIMGRAD_ENTRY_WITH(name, std::int64_t)

namespace slimgrad::detail {

/// A dummy template parameter. It makes an entry point a template, which is compiled only where it is called.
enum class OnDemand : bool {};

}  // namespace slimgrad::detail
