#pragma once

// Borrows tensors from any library that speaks DLPack. It needs <dlpack/dlpack.h>, of version 0.6 or later.

#include <concepts>
#include <cstdint>
#include <dlpack/dlpack.h>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {
namespace detail {

/// DLManagedTensor or DLManagedTensorVersioned.
template <class Managed>
concept ManagedTensor = requires(Managed* managed) {
  { managed->dl_tensor } -> std::same_as<DLTensor&>;
  managed->deleter(managed);
};

template <Element T, Device D>
void check_dlpack(const DLTensor& tensor) {
  constexpr int code = std::same_as<T, bfloat16> ? kDLBfloat : Real<T> ? kDLFloat : kDLInt;
  const DLDataType& type = tensor.dtype;
  if (type.code != code || type.bits != 8 * sizeof(T) || type.lanes != 1) {
    fail<ValueError>("borrow: the DLPack tensor has type code ", int{type.code}, ", ", int{type.bits}, " bits and ",
                     int{type.lanes}, " lanes, but ", name_of(type_of<T>), " has code ", code, ", ", 8 * sizeof(T),
                     " bits and 1 lane");
  }
  const DLDeviceType device = tensor.device.device_type;
  if (std::same_as<D, Cpu> ? device != kDLCPU && device != kDLCUDAHost : device != kDLCUDA && device != kDLCUDAManaged)
    fail<ValueError>("borrow: the DLPack tensor is on a device of type ", static_cast<int>(device), ", not ",
                     Backend<D>::name);
  if (tensor.ndim < 0 || tensor.ndim > max_rank)
    fail<ShapeError>("borrow: the DLPack tensor has ", tensor.ndim, " axes but the most is ", max_rank);
}

}  // namespace detail

/// Borrows a DLPack tensor, whose type and device must be T and D. `owner` is as in `Tensor::borrow`.
template <Element T = float, Device D = Cpu>
Tensor<T, D> borrow(const DLTensor& tensor, std::shared_ptr<const void> owner = nullptr) {
  detail::check_dlpack<T, D>(tensor);
  const auto list = [&](const std::int64_t* numbers) { return Shape(std::vector(numbers, numbers + tensor.ndim)); };
  const char* const start = static_cast<const char*>(tensor.data);
  return Tensor<T, D>::borrow(
      reinterpret_cast<const T*>(start != nullptr ? start + tensor.byte_offset : start), list(tensor.shape),
      tensor.strides != nullptr ? std::optional(list(tensor.strides)) : std::nullopt, std::move(owner));
}

/// Takes over a managed DLPack tensor, and calls its deleter after the last use, or at once if it throws.
template <Element T = float, Device D = Cpu, detail::ManagedTensor Managed>
Tensor<T, D> borrow(Managed* managed) {
  if (managed == nullptr) detail::fail<ValueError>("borrow: the DLPack tensor is null");
  std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (requires { managed->version.major; }) {
    if (managed->version.major != 1)
      detail::fail<ValueError>("borrow: the DLPack tensor has major version ", managed->version.major, ", not 1");
  }
  return borrow<T, D>(managed->dl_tensor, std::move(owner));
}

}  // namespace slimgrad
