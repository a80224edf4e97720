#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <numbers>
#include <optional>
#include <utility>

#include "slimgrad/device/algorithms.hpp"
#include "slimgrad/graph/node.hpp"

namespace slimgrad::detail {

/// A constant or random value that takes no memory until it is first used.
struct Fill {
  Buffer (*make)(const Fill& fill, const Shape& shape, Category category) = nullptr;
  double shift = 0;
  double scale = 0;
  std::int64_t integer = 0;  // The constant of an integer tensor, which a double might round.
  RandomKey keys[2] = {};
};

struct UniformKernel {
  double shift;
  double scale;

  template <Lane V>
  SLIMGRAD_FN V operator()(V uniform) const {
    return fma(uniform, V(scale), V(shift));
  }
};

/// The Box-Muller transform.
struct NormalKernel {
  template <Lane V>
  SLIMGRAD_FN V operator()(V radius, V turn) const {
    return sqrt(V(-2) * log(V(1) - radius)) * cos(V(2 * std::numbers::pi) * turn);
  }
};

template <Element T, Device D>
Fill constant_fill(T value) {
  const auto make = [](const Fill& self, const Shape& shape, Category category) {
    Buffer buffer = make_buffer<T, D>(shape.elements(), category);
    fill<T, D>({buffer.as<T>(), shape}, Real<T> ? static_cast<T>(self.shift) : static_cast<T>(self.integer));
    return buffer;
  };
  if constexpr (Real<T>) return {.make = make, .shift = value};
  return {.make = make, .integer = static_cast<std::int64_t>(value)};
}

template <Real T, Device D>
Fill uniform_fill(double low, double high) {
  const auto make = [](const Fill& self, const Shape& shape, Category category) {
    Buffer buffer = make_buffer<T, D>(shape.elements(), category);
    map<T, D>(UniformKernel{self.shift, self.scale}, shape, {{self.keys[0], Layout(shape)}},
              {View<T>(buffer.as<T>(), shape)});
    return buffer;
  };
  return {.make = make, .shift = low, .scale = high - low, .keys = {next_random_key()}};
}

template <Real T, Device D>
Fill normal_fill() {
  const auto make = [](const Fill& self, const Shape& shape, Category category) {
    Buffer buffer = make_buffer<T, D>(shape.elements(), category);
    map<T, D>(NormalKernel{}, shape, {{self.keys[0], Layout(shape)}, {self.keys[1], Layout(shape)}},
              {View<T>(buffer.as<T>(), shape)});
    return buffer;
  };
  return {.make = make, .keys = {next_random_key(), next_random_key()}};
}

/// A node without a recipe: data, or a parameter. Data may be shared between threads.
class Leaf : public Node {
 public:
  Leaf(Type element, const Shape& shape, Kind what = Kind::Data) : Node(what, element, shape) {}
  Leaf(Type element, const Shape& shape, Buffer data) : Leaf(element, shape) { set(std::move(data)); }
  Leaf(Type element, const Shape& shape, const Fill& fill) : Leaf(element, shape) { set(fill); }

  [[nodiscard]] const std::optional<Fill>& fill() const { return fill_; }

  void set(Buffer data) {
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

  void materialize() {
    if (!is_pending()) return;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (!is_pending() || !fill_) return;
    value = fill_->make(*fill_, shape(), kind == Kind::Parameter ? Category::Parameter : Category::Input);
    pending_.store(false, std::memory_order_release);
  }

 private:
  std::optional<Fill> fill_;
  std::atomic<bool> pending_{false};
};

}  // namespace slimgrad::detail
