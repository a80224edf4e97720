#pragma once

#include <memory>
#include <span>
#include <utility>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad {

/// Copies an Eigen matrix, array or expression of any storage order into a Tensor. A type that is a vector at compile
/// time gives one axis, and any other gives two.
template <Device D = Cpu, class Derived>
  requires Element<typename Derived::Scalar>
Tensor<typename Derived::Scalar, D> from_eigen(const Eigen::DenseBase<Derived>& matrix) {
  using T = typename Derived::Scalar;
  const Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> rows = matrix;
  const Shape shape = Derived::IsVectorAtCompileTime ? Shape(rows.size()) : Shape(rows.rows(), rows.cols());
  return Tensor<T, D>::from(std::span(rows.data(), rows.size()), shape);
}

/// Reads an Eigen matrix, array, map or block where it is, as `Tensor::borrow` does. The axes are as in `from_eigen`.
template <class Derived>
  requires Element<typename Derived::Scalar>
Tensor<typename Derived::Scalar> borrow(const Eigen::DenseBase<Derived>& matrix,
                                        std::shared_ptr<const void> owner = nullptr) {
  constexpr bool has_memory = (Derived::Flags & Eigen::DirectAccessBit) != 0;
  static_assert(has_memory, "slimgrad: an Eigen expression has no memory to borrow; copy it with sg::from_eigen");
  if constexpr (has_memory) {
    const Derived& own = matrix.derived();
    const bool is_vector = Derived::IsVectorAtCompileTime;
    return Tensor<typename Derived::Scalar>::borrow(
        own.data(), is_vector ? Shape(own.size()) : Shape(own.rows(), own.cols()),
        is_vector ? Shape(own.innerStride()) : Shape(own.rowStride(), own.colStride()), std::move(owner));
  } else {
    return {};
  }
}

/// A temporary matrix would be gone before it was read.
template <class Derived>
void borrow(const Eigen::PlainObjectBase<Derived>&& matrix, std::shared_ptr<const void> owner = nullptr) = delete;

/// Copies `x` into a row-major Eigen matrix. bfloat16 is upcast to float.
/// x: [m, n] -> m x n; [n] -> n x 1; [] -> 1 x 1
template <TensorLike X>
Eigen::Matrix<detail::ComputedOf<X>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> to_eigen(const X& x) {
  const Shape shape = x.shape();
  if (shape.rank() > 2) {
    detail::fail<ShapeError>("to_eigen: shape ", shape, " has more than 2 axes; reshape it to a matrix first");
  }
  decltype(to_eigen(x)) matrix(shape.rank() > 0 ? shape[0] : 1, shape.rank() > 1 ? shape[1] : 1);
  const detail::Edge& edge = detail::edge_of(x);
  using T = detail::ComputedOf<X>;
  using D = detail::DeviceOf<X>;
  detail::download_view<T, D>(detail::read_view<T, D>(edge), matrix.data());
  return matrix;
}

}  // namespace slimgrad
