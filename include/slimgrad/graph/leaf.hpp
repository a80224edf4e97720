#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <numbers>
#include <optional>
#include <utility>

#include "slimgrad/device/algorithms.hpp"
#include "slimgrad/graph/node.hpp"
#include "slimgrad/memory/device_info.hpp"

namespace slimgrad::detail {

/// A constant or random value that takes no memory until it is first used.
struct Fill {
  /// Writes `count` elements, from the `first` in row-major order. A parameter that has been moved away has none.
  void (*write)(const Fill& fill, void* data, Index first, Index count) = nullptr;
  const DeviceInfo* device = nullptr;
  double shift = 0;
  double scale = 0;
  double most = 0;
  std::int64_t integer = 0;  // The constant of an integer tensor, which a double might round.
  RandomKey keys[2] = {};

  template <Real T>
  [[nodiscard]] Source<T> noise(int key, Index first, Index count) const {
    Layout positions(Shape{count});
    positions.offset = first;
    return {keys[key], positions};
  }
};

struct UniformKernel {
  static constexpr bool takes_noise = true;
  double shift;
  double scale;
  double most;

  template <Lane V>
  SLIMGRAD_FN V operator()(V uniform) const {
    return min(fma(uniform, V(scale), V(shift)), V(most));
  }
};

/// The Box-Muller transform.
struct NormalKernel {
  static constexpr bool takes_noise = true;

  template <Lane V>
  SLIMGRAD_FN V operator()(V radius, V turn) const {
    return sqrt(V(-2) * log(V(1) - radius)) * cos(V(2 * std::numbers::pi) * turn);
  }
};

template <Element T, Device D>
Fill constant_fill(T value) {
  const auto write = [](const Fill& self, void* data, Index /*first*/, Index count) {
    using C = Computed<T>;
    fill<C, D>({static_cast<T*>(data), Shape(count)},
               Real<T> ? static_cast<C>(self.shift) : static_cast<C>(self.integer));
  };
  return {.write = write,
          .device = &device_info<D>,
          .shift = static_cast<double>(value),
          .integer = converted<std::int64_t>(value)};
}

template <Real T, Device D>
Fill uniform_fill(double low, double high) {
  const auto write = [](const Fill& self, void* data, Index first, Index count) {
    const View<T> result(static_cast<T*>(data), Shape(count));
    map<Computed<T>, D>(UniformKernel{self.shift, self.scale, self.most}, result.shape(),
                        {self.noise<Computed<T>>(0, first, count)}, {result});
  };
  // Rounding to bfloat16 must not reach a positive `high`.
  const double most = std::same_as<T, bfloat16> ? high * (1 - 0x1p-8) : high;
  return {.write = write,
          .device = &device_info<D>,
          .shift = low,
          .scale = high - low,
          .most = most,
          .keys = {next_random_key()}};
}

template <Real T, Device D>
Fill normal_fill() {
  const auto write = [](const Fill& self, void* data, Index first, Index count) {
    const View<T> result(static_cast<T*>(data), Shape(count));
    map<Computed<T>, D>(NormalKernel{}, result.shape(),
                        {self.noise<Computed<T>>(0, first, count), self.noise<Computed<T>>(1, first, count)}, {result});
  };
  return {.write = write, .device = &device_info<D>, .keys = {next_random_key(), next_random_key()}};
}

/// A node without a recipe: data, or a parameter. Data may be shared between threads.
class Leaf : public Node {
 public:
  [[gnu::noinline]] Leaf(Type element, const Shape& shape, Kind what = Kind::Data) : Node(what, element, shape) {}
  [[gnu::noinline]] Leaf(Type element, const Shape& shape, Buffer data) : Leaf(element, shape) { set(std::move(data)); }
  [[gnu::noinline]] Leaf(Type element, const Shape& shape, const Fill& fill) : Leaf(element, shape) { set(fill); }

  [[nodiscard]] const std::optional<Fill>& fill() const { return fill_; }

  [[gnu::noinline]] void set(Buffer data) {
    value = std::move(data);
    fill_.reset();
    pending_.store(false, std::memory_order_relaxed);
  }

  void set(const Fill& fill) {
    value = {};
    fill_ = fill;
    pending_.store(true, std::memory_order_relaxed);
  }

  /// Whether the value is still only a Fill.
  [[nodiscard]] bool is_pending() const { return pending_.load(std::memory_order_acquire); }

  [[nodiscard]] bool is_vacant() const { return fill_ && fill_->write == nullptr; }

  [[gnu::noinline]] void materialize() {
    if (!is_pending()) return;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (!is_pending() || !fill_) return;
    if (is_vacant()) {
      fail<ValueError>("Parameter: the one of shape ", shape(), " is empty, because sg::transfer moved it away; use ",
                       "the module that it went to, or transfer it back");
    }
    const Buffer made(fill_->device->allocator(), bytes(),
                      purpose(kind == Kind::Parameter ? Category::Parameter : Category::Input, "fill"));
    fill_->write(*fill_, made.data(), 0, shape().elements());
    value = made;
    pending_.store(false, std::memory_order_release);
  }

 private:
  std::optional<Fill> fill_;
  std::atomic<bool> pending_{false};
};

}  // namespace slimgrad::detail
