#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "slimgrad/device/cpu/gemm.hpp"
#include "slimgrad/device/cpu/indexing.hpp"
#include "slimgrad/device/cpu/map.hpp"
#include "slimgrad/device/cpu/pages.hpp"

namespace slimgrad {

/// The host's processor and memory, as the `D` of a Tensor.
struct Cpu {};

namespace detail {

/// What a device provides. Every op is written over these primitives, so a new device is one specialisation.
template <class D>
struct Backend;

template <>
struct Backend<Cpu> {
  static constexpr std::string_view name = "the CPU";

  /// Null when there is no room.
  static void* allocate(std::size_t bytes) { return cpu::allocate_pages(bytes); }
  static void release(void* data, std::size_t bytes) noexcept { cpu::release_pages(data, bytes); }
  static std::size_t capacity() { return cpu::installed_bytes(); }

  static void upload(const void* host, void* device, std::size_t bytes) { copy_bytes(host, device, bytes); }
  static void download(const void* device, void* host, std::size_t bytes) { copy_bytes(device, host, bytes); }

  static SlabLimits slab_limits() {
    return {.bytes = 256 << 10, .least_columns = 256, .workers = cpu::available_threads()};
  }

  /// Calls `work(worker)` for each worker at once. Primitives that it calls use no further threads.
  template <std::invocable<int> Work>
  static void run_workers(int count, const Work& work) {
    cpu::run_tasks(count, work);
  }

  /// For every element of `shape`, targets = kernel(sources...). The kernel takes one Lane for each source, and
  /// returns a Lane, or Lanes with one for each target. Targets that broadcast are reduced, and are written in order.
  /// A target may be the same view as a source.
  template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
  static void map(const Kernel& kernel, const Shape& shape, const Source<T>* sources, const Target<T>* targets) {
    cpu::Map<T, Kernel, std::make_integer_sequence<int, Sources>, std::make_integer_sequence<int, Targets>>::run(
        kernel, shape, sources, targets);
  }

  /// c = a * b over the last two axes; the others broadcast, and are summed where `c` does.
  /// A bias has one element for each column, and needs Write::Store.
  template <Real T>
  static void gemm(const View<const T>& a, const View<const T>& b, const Target<T>& c, const View<const T>& bias = {}) {
    cpu::gemm(a, b, c, bias);
  }

  /// picked[..., i, ...] = table[..., ids[..., i, ...], ...]. The table broadcasts along the other axes.
  template <Element T>
  static void gather(const View<const T>& table, const Ids& ids, const View<T>& picked) {
    cpu::gather(table, ids, picked);
  }

  /// The reverse of `gather`.
  template <Element T>
  static void scatter_add(const View<const T>& picked, const Ids& ids, const View<T>& table) {
    cpu::scatter_add(picked, ids, table);
  }

  /// An id that is neither ignored nor from 0 to `limit - 1`.
  static std::optional<Index> find_bad_id(const Ids& ids, Index limit) { return cpu::find_bad_id(ids, limit); }

  /// The first largest element (or NaN) along the last axis, whose length in `positions` is 1.
  template <Element T>
  static void argmax(const View<const T>& x, const View<std::int64_t>& positions) {
    cpu::argmax(x, positions);
  }

  template <Element From, Element To>
  static void convert(const View<const From>& from, const Target<To>& to) {
    cpu::convert(from, to);
  }

 private:
  static void copy_bytes(const void* from, void* to, std::size_t bytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
};

}  // namespace detail

template <class D>
concept Device = requires { detail::Backend<D>::name; };

}  // namespace slimgrad
