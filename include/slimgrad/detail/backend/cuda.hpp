#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "slimgrad/detail/backend/backend.hpp"
#include "slimgrad/detail/backend/cuda/decode.hpp"
#include "slimgrad/detail/backend/cuda/depthwise.hpp"
#include "slimgrad/detail/backend/cuda/gemm.hpp"
#include "slimgrad/detail/backend/cuda/indexing.hpp"
#include "slimgrad/detail/backend/cuda/interpreter.hpp"
#include "slimgrad/detail/backend/cuda/map.hpp"
#include "slimgrad/detail/backend/cuda/max_pool.hpp"
#include "slimgrad/detail/backend/cuda/relay.hpp"
#include "slimgrad/detail/backend/cuda/rows.hpp"

namespace slimgrad {
namespace detail {

/// Primitives only put work on the stream. The host waits in `download` and `synchronize`.
template <>
struct Backend<Cuda> {
  static constexpr std::string_view name = "the GPU";
  using SideCopies = cuda::SideCopies;

  /// Makes the GPU current, for a user's code that launches kernels.
  struct Scope {
    cuda::DeviceScope scope{cuda::context().device};
  };

  static RawMemory memory() {
    return {.name = name,
            .home = Home::Device,
            .capacity = cuda::context().capacity,
            .pooled_from = no_limit,
            .allocate = allocate,
            .release = cuda::release,
            .trim = trim,
            .available = claim};
  }

  static RawMemory pinned_memory() {
    return {.name = "pinned memory",
            .home = Home::Host,
            .capacity = no_limit,
            .pooled_from = 0,
            .allocate = cuda::allocate_pinned,
            .release = cuda::release_pinned,
            .finish_copies = finish_copies};
  }

  static SystemUse system_use() { return cuda::system_use(); }

  static void upload(const void* host, void* device, std::size_t bytes) { cuda::upload(host, device, bytes); }
  static void download(const void* device, void* host, std::size_t bytes) { cuda::download(device, host, bytes); }
  static void synchronize() { cuda::relay().synchronize(); }

  static void require_reachable(const void* data) {
    const cuda::ContextLock gpu;
    cudaPointerAttributes found{};
    cuda::check(cudaPointerGetAttributes(&found, data), "look at a borrowed pointer");
    if (found.type == cudaMemoryTypeManaged ||
        (found.type == cudaMemoryTypeDevice && found.device == cuda::context().device))
      return;
    fail<ValueError>("borrow: the pointer is not to the memory of GPU ", cuda::context().device,
                     "; borrow host memory for sg::Cpu, and copy it with sg::to<sg::Cuda>");
  }

  /// These two copy offloaded weights and state beside the kernels. Later kernels may use the device's side, and the
  /// host may use the pinned side after `synchronize`.
  static void fetch(const char* pinned, const Runs& runs, char* to, Index to_pitch) {
    cuda::relay().fetch({}, pinned, runs, to, to_pitch);
  }

  static void write_back(const char* from, char* pinned, Index bytes) {
    cuda::relay().write_back({}, from, pinned, bytes);
  }

  /// A slab must be large enough for its kernels to outlast their launches. cuBLAS may choose its method by an
  /// operand's alignment, so a slab is aligned like a buffer, wherever it is stored.
  static SlabLimits slab_limits() {
    return {.bytes = 32 << 20, .least_columns = 1024, .most_bytes = 64 << 20, .alignment = 256, .workers = 1};
  }

  template <std::invocable<int> Work>
  static void run_workers(int count, const Work& work) {
    for (int worker = 0; worker < count; ++worker) work(worker);
  }

  template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
  static void map(const Kernel& kernel, const Shape& shape, const Source<T>* sources, const Target<T>* targets) {
    cuda::map<Sources, Targets>(kernel, shape, sources, targets);
  }

  template <std::floating_point T>
  static void interpret(const Program& program, const Shape& shape, std::span<const Source<T>> sources,
                        const Target<T>* targets) {
    cuda::interpret(program, shape, sources, *targets);
  }

  static int program_targets(int /*sources*/) { return 1; }

  template <Real T>
  static void gemm(const View<const T>& a, const View<const T>& b, const Target<Computed<T>>& c,
                   const View<const T>& bias = {}) {
    cuda::gemm<Computed<T>>(a, b, c, bias);
  }

  template <Real T>
  static void depthwise(const Window& window, bool backwards, const View<const T>& from, const View<const T>& weight,
                        const View<const T>& bias, const Target<Computed<T>>& to) {
    cuda::depthwise<Computed<T>>(window, backwards, from, weight, bias, to);
  }

  template <Real T>
  static void depthwise_weight(const Window& window, const View<const T>& x, const View<const T>& gradient,
                               const Target<Computed<T>>& to) {
    cuda::depthwise_weight<Computed<T>>(window, x, gradient, to);
  }

  template <Element T>
  static void gather(const Region<const T>& table, const Ids& ids, const Region<T>& picked) {
    cuda::gather(table, ids, picked);
  }

  template <Element T>
  static void scatter_add(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
    cuda::scatter_add(picked, ids, table);
  }

  /// Whether `scatter_add` sums all that an element gets before it rounds it to the table's type.
  static bool rounds_scattered_sums_once(const Shape& table, int axis, const Shape& ids) {
    return cuda::suits_sorting(table, axis, ids) && ids[0] <= cuda::SortedIds::most;
  }

  template <Element T>
  static void scatter(const Region<const T>& picked, const Ids& ids, const Region<T>& table) {
    cuda::scatter(picked, ids, table);
  }

  template <Element T>
  static void accumulate(const Region<const T>& x, bool backwards, const Target<T>& to) {
    cuda::accumulate(x, backwards, to);
  }

  template <Real T>
  static void decode(const Coded& from, const Runs& runs, const Ids* ids, T* to) {
    cuda::decode(from, runs, ids, Address<Computed<T>>(to));
  }

  template <Real T>
  static void max_pool(const Window& window, const View<const T>& x, const View<T>& maxima) {
    cuda::max_pool<false, Computed<T>>(window, x, {}, {}, maxima);
  }

  static void find_bad_id(const Ids& ids, Index limit, BadId& bad) { cuda::find_bad_id(ids, limit, bad); }

  template <Element T>
  static void argmax(const Region<const T>& x, const View<std::int64_t>& positions) {
    cuda::argmax(x, positions);
  }

  template <Element From, Element To>
  static void convert(const Region<const From>& from, const Target<To>& to) {
    cuda::convert(from, to);
  }

  // The rest do in one kernel what the CPU does with several maps, whose operands stay in its cache.

  template <Real T>
  static void row_moments(const Region<const T>& x, bool centres, const Region<T>& mean, const Region<T>& variance) {
    cuda::row_moments(x, centres, mean, variance);
  }

  template <bool Backward, Real T>
  static void normalize_rows(const cuda::NormedRows<T>& rows, const Region<const T>& other, const Target<T>& to) {
    cuda::normalize_rows<Backward>(rows, other, to);
  }

  template <Real T>
  static void log_sum_exp(const Region<const T>& x, const Region<T>& maximum, const Region<T>& log_total) {
    cuda::log_sum_exp(x, maximum, log_total);
  }

  template <Real T>
  static void max_pool_gradient(const Window& window, const Region<const T>& x, const Region<const T>& maxima,
                                const Region<const T>& incoming, const Target<T>& to) {
    cuda::max_pool<true>(window, x, maxima, incoming, to);
  }

 private:
  // The relay's rings give way to tensors.
  static void* allocate(std::size_t bytes) {
    if (void* const data = cuda::allocate(bytes)) return data;
    trim();
    return cuda::allocate(bytes);
  }

  static std::size_t claim(std::size_t wanted) {
    if (cuda::claim(wanted) == wanted) return wanted;
    trim();
    return cuda::claim(wanted);
  }

  static void finish_copies() noexcept {
    try {
      if (cuda::relay().is_busy()) synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed copies nothing more
    }
  }

  static void trim() {
    cuda::relay().trim({});
    cuda::trim();
  }
};

}  // namespace detail

/// The GPUs that this process can use: 0 if there is none, or no driver.
inline int gpu_count() { return detail::cuda::DeviceCount().count; }

/// Chooses the GPU that `Cuda` stands for, before its first use, and makes it the thread's current device.
/// The default is the current device at the first use.
inline void set_gpu(int index) {
  const detail::cuda::DeviceCount devices;
  devices.require_gpu();
  if (index < 0 || index >= devices.count) {
    detail::fail<DeviceError>("set_gpu: there is no GPU ", index, "; they go from 0 to ", devices.count - 1);
  }
  if (detail::cuda::settings().started && detail::cuda::settings().chosen_device != index) {
    detail::fail<DeviceError>("set_gpu: GPU ", detail::cuda::settings().chosen_device.load(),
                              " is in use already, and a process ", "uses only one; choose GPU ", index,
                              " before the first use of sg::Cuda");
  }
  detail::cuda::check(cudaSetDevice(index), "choose the GPU");
  detail::cuda::settings().chosen_device = index;
}

/// Lets float matmuls use TF32, which rounds their operands to 10 bits of fraction, for the speed of tensor cores. It
/// is off by default.
inline void set_tf32(bool allowed) { detail::cuda::settings().uses_tf32 = allowed; }

/// The stream that all of slimgrad's kernels run on. A custom op must launch its own there.
inline cudaStream_t gpu_stream() { return detail::cuda::context().stream; }

}  // namespace slimgrad
