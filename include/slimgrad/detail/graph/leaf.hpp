#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/graph/node.hpp"

namespace slimgrad::detail {

/// A constant or random value that takes no memory until it is first used.
struct LazyInitializer {
  /// Writes `count` elements, from the `first` in row-major order. It is null for a parameter that sg::transfer has
  /// emptied.
  void (*write)(const LazyInitializer& initializer, void* data, Index first, Index count) = nullptr;
  const DeviceInfo* device = nullptr;
  double shift = 0;
  double scale = 0;
  double most = 0;
  std::int64_t integer = 0;  // The constant of an integer tensor, which a double might round.
  RandomKey keys[2] = {};
  bool is_constant = false;
  Range zeros{};  // Elements that are 0 among normal random numbers.

  template <Real T>
  [[nodiscard]] Source<T> noise(int key, Index first, Index count) const {
    Layout positions(Shape{count});
    positions.offset = first;
    return {keys[key], positions};
  }
};

/// A node without a recipe: data, or a parameter. Data may be shared between threads.
class Leaf : public Node {
 public:
  /// If set, it runs the initializer of a parameter that is not to be dense on its device.
  Buffer (*initialize)(const Leaf& self) = nullptr;

  [[gnu::noinline]] Leaf(Type element, const Shape& shape, Kind what = Kind::Data) : Node(what, element, shape) {}
  [[gnu::noinline]] Leaf(Type element, const Shape& shape, Buffer data) : Leaf(element, shape) { set(std::move(data)); }
  [[gnu::noinline]] Leaf(Type element, const Shape& shape, const LazyInitializer& initializer) : Leaf(element, shape) {
    set(initializer);
  }

  [[nodiscard]] const std::optional<LazyInitializer>& initializer() const { return initializer_; }

  [[gnu::noinline]] void set(Buffer data) {
    value = std::move(data);
    initializer_.reset();
    pending_.store(false, std::memory_order_relaxed);
  }

  void set(const LazyInitializer& initializer) {
    value = {};
    initializer_ = initializer;
    pending_.store(true, std::memory_order_relaxed);
  }

  /// Whether the value is still only a LazyInitializer.
  [[nodiscard]] bool is_pending() const { return pending_.load(std::memory_order_acquire); }

  /// Call this before the value changes in place.
  void forget_initializer() { initializer_.reset(); }

  [[nodiscard]] bool is_constant() const { return initializer_ && initializer_->is_constant; }
  [[nodiscard]] bool is_vacant() const { return initializer_ && initializer_->write == nullptr; }

  [[gnu::noinline]] void materialize() {
    if (!is_pending()) return;
    const std::lock_guard lock(process_mutex<"initializer mutex">());
    if (!is_pending() || !initializer_) return;
    if (is_vacant()) {
      fail<ValueError>("Parameter: the one of shape ", shape(), " is empty, because sg::transfer moved it away; use ",
                       "the module that it went to, or transfer it back");
    }
    if (initialize != nullptr) {
      value = initialize(*this);
    } else {
      const Buffer made(initializer_->device->allocator(), bytes(),
                        purpose(kind == Kind::Parameter ? Category::Parameter : Category::Input, "fill"));
      initializer_->write(*initializer_, made.data(), 0, shape().elements());
      value = made;
    }
    pending_.store(false, std::memory_order_release);
  }

 private:
  std::optional<LazyInitializer> initializer_;
  std::atomic<bool> pending_{false};
};

}  // namespace slimgrad::detail
