#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

#include "slimgrad/detail/backend/backend.hpp"
#include "slimgrad/detail/backend/cpu/decode.hpp"
#include "slimgrad/detail/backend/cpu/interpreter.hpp"
#include "slimgrad/detail/backend/cpu/kernels.hpp"
#include "slimgrad/detail/platform/available_memory.hpp"
#include "slimgrad/detail/platform/pages.hpp"

namespace slimgrad::detail {

inline namespace engine {

template <Arithmetic T>
void map_on_cpu(const cpu::MapCall<T>& call) {
  cpu::fastest_primitive<cpu::Primitive::Map, cpu::map<T>, T>()(call);
}
SLIMGRAD_ENTRY(map_on_cpu<float>);
SLIMGRAD_ENTRY(map_on_cpu<double>);
SLIMGRAD_ENTRY(map_on_cpu<std::int64_t>);

}  // namespace engine

template <>
struct Backend<Cpu> {
  static constexpr std::string_view name = "the CPU";

  /// Held while a user's op or rule runs.
  struct Scope {};

  static RawMemory memory() {
    check_isa_limit();
    return {name,
            Home::Host,
            cpu::installed_bytes(),
            cpu::mapped_from,
            cpu::allocate_pages,
            cpu::release_pages,
            nullptr,
            cpu::discard_pages,
            cpu::salvage_pages,
            cpu::shorten_pages,
            cpu::available_bytes,
            true};
  }

  /// Host memory that the device's kernels and copies can reach.
  static RawMemory pinned_memory() { return memory(); }

  static SystemUse system_use() noexcept { return {cpu::resident_bytes()}; }

  /// The host's side of a copy is free for other use when these return.
  static void upload(const void* host, void* device, std::size_t bytes) { copy_bytes(host, device, bytes); }
  static void download(const void* device, void* host, std::size_t bytes) { copy_bytes(device, host, bytes); }

  static void synchronize() {}

  /// Throws if it is known that the device's kernels cannot read what a user points to.
  static void require_reachable(const void* /*data*/) {}

  static SlabLimits slab_limits() {
    return {.bytes = 256 << 10,
            .least_columns = 256,
            .most_bytes = 8 << 20,
            .alignment = 64,
            .workers = cpu::available_threads()};
  }

  /// Calls `work(worker)` for each worker at once. Primitives that it calls use no further threads.
  template <std::invocable<int> Work>
  static void run_workers(int count, const Work& work) {
    cpu::run_tasks(count, work);
  }

  /// For every element of `shape`, targets = kernel(sources...). The kernel takes one Lane for each source, and
  /// returns a Lane, or Lanes with one for each target. Targets that broadcast are reduced, and are written in order.
  /// Sums are kept in T, or better, until they are complete.
  /// A target that is not reduced, and that no other target overlaps, may be the same view as a source.
  template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
  static void map([[maybe_unused]] const Kernel& kernel, [[maybe_unused]] const Shape& shape,
                  [[maybe_unused]] const Source<T>* sources, [[maybe_unused]] const Target<T>* targets) {
#ifndef __CUDA_ARCH__  // When nvcc compiles for the GPU, it refuses to see SIMD types in a kernel.
    map_on_cpu<T>(
        {cpu::fastest_loop<T, Kernel, Sources, Targets>(), &kernel, shape, {sources, Sources}, {targets, Targets}});
#endif
  }

  /// A `map` whose kernel is a Program. It has a target for each result, and at most `program_targets`.
  template <std::floating_point T>
  static void interpret([[maybe_unused]] const Program& program, [[maybe_unused]] const Shape& shape,
                        [[maybe_unused]] std::span<const Source<T>> sources,
                        [[maybe_unused]] const Target<T>* targets) {
#ifndef __CUDA_ARCH__
    const cpu::ProgramCall call{program, static_cast<int>(sources.size())};
    map_on_cpu<T>({cpu::fastest_interpreter<T>(), &call, shape, sources, {targets, targets + program.results.size()}});
#endif
  }

  static int program_targets(int sources) { return max_map_operands - sources; }

  /// c = a * b over the last two axes; the others broadcast, and are summed where `c` does.
  /// A bias has one element for each column, and needs Write::Assign. If `c` is in low precision, each dot product is
  /// rounded once, but a sum over the batch is rounded after every matmul.
  /// Only on the CPU, `coded` may hold the elements of `b`, which is then a null view of a matrix with a stride of 1.
  template <Real T>
  static void gemm(const View<const T>& a, const View<const T>& b, const Target<Computed<T>>& c,
                   const View<const T>& bias = {}, const Coded& coded = {}) {
    if constexpr (std::same_as<T, bfloat16>) {
      if (is_low_precision(c.view.data().type)) return multiply(a, b, stored_as<T>(c.view), c.write, bias, coded);
      const Source<float> start(bias);
      if (bias) map<1, 1>(Identity{}, c.view.shape(), &start, &c);
      multiply(a, b, stored_as<float>(c.view), bias ? Write::Add : c.write, View<const float>(), coded);
    } else {
      multiply(a, b, stored_as<T>(c.view), c.write, bias, coded);
    }
  }

  /// Convolves each channel with its own weights, of [channels, 1, height, width]; or `backwards`, takes a gradient
  /// from the outputs to the inputs. The channels of a pixel are contiguous. A bias needs Write::Assign.
  template <Real T>
  static void depthwise(const Window& window, bool backwards, const View<const T>& from, const View<const T>& weight,
                        const View<const T>& bias, const Target<Computed<T>>& to) {
    cpu::fastest_primitive<Primitive::Depthwise, cpu::depthwise<T>, T>()(window, backwards, from, weight, bias,
                                                                         stored_as<T>(to.view), to.write == Write::Add);
  }

  /// The gradient of a depthwise convolution's weights.
  template <Real T>
  static void depthwise_weight(const Window& window, const View<const T>& x, const View<const T>& gradient,
                               const Target<Computed<T>>& to) {
    cpu::fastest_primitive<Primitive::DepthwiseWeight, cpu::depthwise_weight<T>, T>()(window, x, gradient, to);
  }

  /// picked[..., i, ...] = table[..., ids[..., i, ...], ...]. The table broadcasts along the other axes.
  template <Element T>
  static void gather(const Region<const T>& table, const Ids& ids, const Region<T>& picked) {
    cpu::fastest_primitive<Primitive::Gather, cpu::gather<T>, T>()(table, ids, picked);
  }

  /// The reverse of `gather`, for a table that does not broadcast.
  template <Element T>
  static void scatter_add(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
    cpu::fastest_primitive<Primitive::Scatter, cpu::scatter<T>, T>()(picked, ids, table, true);
  }

  /// The same, but it overwrites the elements that the ids name. No element may be named twice.
  template <Element T>
  static void scatter(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
    cpu::fastest_primitive<Primitive::Scatter, cpu::scatter<T>, T>()(picked, ids, table, false);
  }

  /// The running sums along the last axis, from its end if `backwards`. They are kept in T, or better.
  template <Element T>
  static void accumulate(const Region<const T>& x, bool backwards, const Target<T>& to) {
    cpu::accumulate(x, backwards, to);
  }

  /// Decodes the runs into dense elements. With a column of `ids`, it decodes the runs that those name, and gives zeros
  /// for an id that is out of range.
  template <Real T>
  static void decode(const Coded& from, const Runs& runs, const Ids* ids, T* to) {
    cpu::fastest_primitive<Primitive::Decode, cpu::decode<T>, T>()(from, runs, ids, to);
  }

  /// The maximum of each window, or NaN if it has one.
  template <Real T>
  static void max_pool(const Window& window, const View<const T>& x, const View<T>& maxima) {
    cpu::fastest_primitive<Primitive::MaxPool, cpu::max_pool<T>, T>()(window, x, maxima);
  }

  /// Only the CPU has these four.
  template <Real T>
  static void route_to_maxima(const Window& window, const View<const T>& x, const View<const T>& maxima,
                              const View<const T>& gradient, const View<Computed<T>>& sums) {
    cpu::fastest_primitive<Primitive::RouteToMaxima, cpu::route_to_maxima<T>, T>()(window, x, maxima, gradient, sums);
  }

  template <Real T>
  static void attend(const cpu::AttentionRun<T>& run) {
    cpu::fastest_primitive<Primitive::Attend, cpu::attend_to_run<T>, T>()(run);
  }

  /// `T` is the type in which the operands are stored.
  template <Real T>
  static void attend(const cpu::AttentionChunk& chunk) {
    cpu::fastest_primitive<Primitive::AttendChunk, cpu::attend_to_chunk<T>, T>()(chunk);
  }

  template <Real T>
  static void winograd(const cpu::WinogradTask<T>& task) {
    cpu::fastest_primitive<Primitive::Winograd, cpu::run_winograd<T>, T>()(task);
  }

  /// Records in `bad` an id that is neither ignored nor from 0 to `limit - 1`, if there is one. `bad` is pinned.
  static void find_bad_id(const Ids& ids, Index limit, BadId& bad) { cpu::find_bad_id(ids, limit, bad); }

  /// The positions along the last axis of its largest elements, in descending order. NaN is the largest, and ties go to
  /// the first. `positions` is dense, and its last length, from 1 to that of `x`, says how many are wanted.
  template <Element T>
  static void argmax(const Region<const T>& x, const View<std::int64_t>& positions) {
    cpu::fastest_primitive<Primitive::Argmax, cpu::argmax<T>, T>()(x, positions);
  }

  template <Element From, Element To>
  static void convert(const Region<const From>& from, const Target<To>& to) {
    cpu::fastest_primitive<Primitive::Convert, cpu::convert<From, To>, From, To>()(from, to);
  }

 private:
  using Primitive = cpu::Primitive;

  template <Real S, Real T>
  static void multiply(const View<const S>& a, const View<const S>& b, const View<T>& c, Write write,
                       const View<const T>& bias, const Coded& coded) {
    cpu::fastest_primitive<Primitive::Gemm, cpu::gemm<S, T>, S, T>()(a, b, c, write, bias, coded);
  }

  static void copy_bytes(const void* from, void* to, std::size_t bytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
};

}  // namespace slimgrad::detail
