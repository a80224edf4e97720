#pragma once

#include <span>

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
