#pragma once

#include <vector>

#include "slimgrad/detail/backend/devices.hpp"

// Small jobs that many ops share, written over the primitives of any device.

namespace slimgrad::detail {

/// The `map` primitive, with its operands in braces.
template <Arithmetic T, Device D, std::copy_constructible Kernel, int Sources, int Targets>
void map(const Kernel& kernel, const Shape& shape, const Source<T> (&sources)[Sources],
         const Target<T> (&targets)[Targets]) {
  Backend<D>::template map<Sources, Targets, T>(kernel, shape, sources, targets);
}

struct Quotient {
  template <Lane V>
  SLIMGRAD_FN V operator()(V x, V divisor) const {
    return x / divisor;
  }
};

/// Copies, fills (from a constant), or reduces (into a target that broadcasts to `shape`).
template <Arithmetic T, Device D>
void copy(const Shape& shape, const Source<T>& from, const Target<T>& to) {
  if (to) map<T, D>(Identity{}, shape, {from}, {to});
}

template <Arithmetic T, Device D>
void fill(const Region<T>& view, T value) {
  copy<T, D>(view.shape(), value, view);
}

template <Real T, Device D>
void divide(const Region<T>& view, const Source<T>& divisor) {
  map<T, D>(Quotient{}, view.shape(), {view, divisor}, {view});
}

template <Arithmetic From, Arithmetic To, Device D>
void convert(const Region<const From>& from, const Target<To>& to) {
  if constexpr (std::same_as<From, To>) {
    copy<To, D>(from.shape(), from, to);
  } else {
    Backend<D>::convert(from, to);
  }
}

/// For kernels that can only add: zeroes the target if it was to be overwritten.
template <Arithmetic T, Device D>
Region<T> ready_to_add(const Target<T>& target) {
  if (target && target.write == Write::Assign) fill<T, D>(target.view, 0);
  return target.view;
}

/// The ids in row-major order, on the host. That waits for a GPU.
template <Device D>
std::vector<std::int64_t> ids_on_host(const View<const std::int64_t>& view) {
  if (view.size() == 0) return {};
  const Strides& strides = view.layout().strides;
  std::vector<std::int64_t> stored(spanned_elements(view.layout()));
  Backend<D>::download(view.data(), stored.data(), stored.size() * sizeof(std::int64_t));
  if (view.layout().is_dense()) return stored;
  std::vector<std::int64_t> ids(view.size());
  Odometer at(view.shape());
  for (std::int64_t& id : ids) {
    id = stored[at.offset(strides)];
    at.advance();
  }
  return ids;
}

/// Ids that name whole rows of a matrix.
inline Ids row_ids(const void* on_device, Index count) {
  return {{static_cast<const std::int64_t*>(on_device), Shape(count, 1)}, 0, std::nullopt};
}

}  // namespace slimgrad::detail
