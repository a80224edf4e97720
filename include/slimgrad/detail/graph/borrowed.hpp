#pragma once

// Leaves whose memory belongs to the user.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/graph/leaf.hpp"

namespace slimgrad::detail {

/// The layout of elements at those strides, or in row-major order if there are none.
inline Layout borrowed_layout(const Shape& shape, const std::optional<Shape>& strides) {
  checked_elements("borrow", shape);
  Layout layout(shape);
  if (!strides) return layout;
  if (strides->rank() != shape.rank())
    fail<ShapeError>("borrow: the strides are ", *strides, " but shape ", shape, " needs one for each axis");
  if (shape.elements() == 0) return layout;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) layout.strides[axis] = (*strides)[axis];
  }
  if (layout.is_dense()) return Layout(shape);
  const Layout sorted = in_memory_order(layout);
  Index span = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (sorted.shape[axis] == 1) continue;
    if (sorted.strides[axis] < span) {
      fail<ShapeError>("borrow: the strides are ", *strides, " for shape ", shape, ", but each must be positive and ",
                       "step over all the axes with smaller ones; for a reversed or broadcast array, copy it first");
    }
    span += checked_elements("borrow", {sorted.shape[axis] - 1, sorted.strides[axis]});
  }
  return layout;
}

template <Device D>
class DeviceLoan final : public Loan {
 public:
  DeviceLoan(const void* data, Type type, const Layout& layout, std::shared_ptr<const void> owner, bool is_watched)
      : data_(static_cast<const char*>(data)), type_(type), layout_(layout), owner_(std::move(owner)) {
    if (is_watched) digest_ = digest();
  }

  DeviceLoan(const DeviceLoan&) = delete;
  DeviceLoan& operator=(const DeviceLoan&) = delete;

  /// Kernels that read the memory may still be waiting to run.
  ~DeviceLoan() override {
    try {
      Backend<D>::synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed reads nothing more
    }
  }

  void check() const override {
    if (!digest_ || digest() == *digest_) return;
    fail<StaleError>("borrow: the memory of shape ", layout_.shape, " has changed since it was borrowed, and a Tensor ",
                     "still reads it. Borrow it again after each write, or copy it with Tensor::from");
  }

 private:
  /// The gaps between the elements are not ours to read. On the CPU it reads in place, where a sanitizer sees it.
  [[nodiscard]] std::uint64_t digest() const {
    const Layout sorted = in_memory_order(layout_);
    Shape outer = sorted.shape;
    Index run = 1;
    while (outer.rank() > 0 && (outer[-1] == 1 || sorted.strides[outer.rank() - 1] == run)) {
      run *= outer[-1];
      outer = drop_last(outer);
    }
    constexpr Index most = 4096;
    Digest all;
    Odometer at(outer);
    for (Index i = 0; run > 0 && i < outer.elements(); ++i, at.advance()) {
      for (Index first = 0; first < run; first += most) {
        std::uint64_t words[most];
        const std::size_t bytes = bytes_of(type_, std::min(most, run - first));
        words[(bytes - 1) / 8] = 0;
        Backend<D>::download(data_ + bytes_of(type_, at.offset(sorted.strides) + first), words, bytes);
        for (const std::uint64_t word : std::span(words, (bytes + 7) / 8)) all.add(word);
      }
    }
    return all.value;
  }

  const char* data_;
  Type type_;
  Layout layout_;
  std::shared_ptr<const void> owner_;
  std::optional<std::uint64_t> digest_;
};

inline namespace engine {

/// If `is_watched`, each pass that reads the leaf first checks that its memory has not changed.
template <Device D>
Edge borrowed_leaf(const void* data, Type type, const Shape& shape, const std::optional<Shape>& strides,
                   std::shared_ptr<const void> owner, bool is_watched) {
  Layout layout = borrowed_layout(shape, strides);
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (shape.elements() == 0)
    return make_edge<Leaf>(type, shape, Buffer(allocator<D>(), 0, {Category::Input, "borrow", shape}));
  if (data == nullptr || address % size_of(type) != 0) {
    fail<ValueError>("borrow: the pointer is ", data, " but must not be null, and must be aligned for ", name_of(type));
  }
  Backend<D>::require_reachable(data);
  auto loan = std::make_shared<const DeviceLoan<D>>(data, type, layout, std::move(owner), is_watched);
  // The GPU's libraries are told an operand's alignment from its offset, so a node starts where a buffer could.
  const std::size_t skipped = device_info<D>.is_host ? 0 : address % Backend<D>::slab_limits().alignment;
  layout.offset = static_cast<Index>(skipped) / size_of(type);
  const Shape whole = layout == Layout(shape) ? shape : Shape(layout.offset + spanned_elements(layout));
  const Buffer buffer(allocator<D>(), const_cast<char*>(static_cast<const char*>(data) - skipped),
                      bytes_of(type, whole.elements()), {Category::Input, "borrow", shape}, std::move(loan));
  return make_edge<Leaf>(type, whole, buffer).viewed(layout);
}
SLIMGRAD_ENTRY_FOR_DEVICES(borrowed_leaf);

}  // namespace engine
}  // namespace slimgrad::detail
