#pragma once

#include <utility>

#include "slimgrad/detail/backend/cuda/blas.hpp"
#include "slimgrad/detail/backend/cuda/map.hpp"

// slimgrad::cuda defines this. Without it a program need not link cuBLASLt.
#ifdef SLIMGRAD_CUBLASLT
#include "slimgrad/detail/backend/cuda/blas_bias.hpp"
#endif

namespace slimgrad::detail::cuda {

/// Writes where each matrix of the three operands starts. Its last offset is the matrix's number.
template <Real T>
struct ListMatrices {
  Address<const T> first[3];
  void** lists;
  Index count;

  __device__ void operator()(const Index* at) const {
    for (int i = 0; i < 3; ++i) lists[i * count + at[3]] = const_cast<void*>((first[i] + at[i]).raw);
  }
};

/// c += a * b, or c = a * b, with batch axes that broadcast. It makes as few calls as cuBLAS allows.
template <Real T>
class BatchedProduct {
 public:
  BatchedProduct(const Region<const T>& a, const Region<const T>& b, const Region<T>& c)
      : a_(Matrices<const T>::of(a)),
        b_(Matrices<const T>::of(b)),
        c_(Matrices<T>::of(c)),
        batch_(broadcast("matmul", broadcast("matmul", drop_last(a.shape(), 2), drop_last(b.shape(), 2)),
                         drop_last(c.shape(), 2))),
        summed_(batch_) {
    const Layout* layouts[] = {&a.layout(), &b.layout(), &c.layout()};
    for (int axis = batch_.rank() - 1; axis >= 0; --axis) {
      for (int i = 0; i < 3; ++i) strides_[i][axis] = layouts[i]->broadcast_stride(axis, batch_.rank() + 2);
      (strides_[2][axis] == 0 ? batch_ : summed_)[axis] = 1;
      // A sum over an axis that continues the depth of both factors is only a deeper product.
      if (strides_[0][axis] == a_.column_stride * a_.columns && strides_[1][axis] == b_.row_stride * b_.rows)
        a_.columns = b_.rows *= std::exchange(summed_[axis], 1);
    }
  }

  [[nodiscard]] bool has_terms() const { return summed_.elements() > 0 && a_.columns > 0; }

  /// Assigns the product plus the bias, if that can be done in one call.
  [[nodiscard]] bool run_with_bias([[maybe_unused]] const Region<const T>& bias) const {
#ifdef SLIMGRAD_CUBLASLT
    if constexpr (std::same_as<T, float>) {
      return batch_.elements() * summed_.elements() == 1 && bias.stride(0) == 1 &&
             multiply_with_bias(b_.transposed(), a_.transposed(), c_.transposed(), bias.data());
    }
#endif
    return false;
  }

  void run(bool add) const {
    Odometer term(summed_);
    for (Index i = 0; i < summed_.elements(); ++i, term.advance()) {
      BatchedProduct one = *this;
      one.move_to(term);
      one.run_batch(add || i > 0);
    }
  }

 private:
  void move_to(const Odometer& at) {
    a_.data = a_.data + at.offset(strides_[0]);
    b_.data = b_.data + at.offset(strides_[1]);
    c_.data = c_.data + at.offset(strides_[2]);
  }

  /// One strided call covers a run of axes that every operand crosses with one stride, which cuBLAS's manual forbids to
  /// be 0. Any other batch is given to it as lists.
  void run_batch(bool add) {
    Shape rest = batch_;
    Index steps[3] = {};
    Index count = 1;
    for (int axis = rest.rank() - 1; axis >= 0; --axis) {
      bool joins = true;
      for (int i = 0; i < 3; ++i) {
        if (count == 1) steps[i] = strides_[i][axis];
        joins = joins && strides_[i][axis] == steps[i] * count;
      }
      if (joins && steps[0] != 0 && steps[1] != 0) count *= std::exchange(rest[axis], 1);
    }
    if (rest.elements() > 2 && run_as_lists(add)) return;
    a_.batch_stride = steps[0];
    b_.batch_stride = steps[1];
    c_.batch_stride = steps[2];
    Odometer at(rest);
    for (Index left = rest.elements(); left > 0; --left, at.advance()) {
      BatchedProduct some = *this;
      some.move_to(at);
      if (!some.call_blas(count, add)) some.multiply_by_maps(count, add);
    }
  }

  /// cuBLAS cannot see the lists, so it takes every matrix in them to be aligned.
  [[nodiscard]] bool run_as_lists(bool add) const {
    const ContextLock gpu;
    const ListMatrices<T> list{{a_.data, b_.data, c_.data}, static_cast<void**>(gpu->workspace), batch_.elements()};
    Layout layouts[] = {Layout(batch_), Layout(batch_), Layout(batch_), Layout(batch_)};
    bool suits = 3 * list.count * sizeof(void*) <= Context::workspace_bytes && a_.either_leading() &&
                 b_.either_leading() && c_.either_leading();
    for (int i = 0; i < 3; ++i) {
      layouts[i].strides = strides_[i];
      suits = suits && is_aligned(list.first[i].raw);
      for (const Index stride : strides_[i]) suits = suits && stride * size_of(list.first[i].type) % 16 == 0;
    }
    if (!suits) return false;
    for_each_position(batch_, layouts, list);
    BatchedProduct listed = *this;
    listed.a_.list = list.lists;
    listed.b_.list = list.lists + list.count;
    listed.c_.list = list.lists + 2 * list.count;
    return listed.call_blas(list.count, add);
  }

  /// A row-major result is the column-major product of the transposes, in the other order.
  [[nodiscard]] bool call_blas(Index count, bool add) const {
    return multiply_with_blas(a_, b_, c_, count, add) ||
           multiply_with_blas(b_.transposed(), a_.transposed(), c_.transposed(), count, add);
  }

  void multiply_by_maps(Index count, bool add) const {
    for (Index i = 0; i < count; ++i) {
      const Source<T> factors[] = {a_.spread(i, 2), b_.spread(i, 0)};
      const Target<T> sum(c_.spread(i, 1), add ? Write::Add : Write::Assign);
      map<2, 1>(Times{}, {c_.rows, a_.columns, c_.columns}, factors, &sum);
    }
  }

  Matrices<const T> a_;
  Matrices<const T> b_;
  Matrices<T> c_;
  Shape batch_;   // The axes along which `c` varies, and 1 for the others.
  Shape summed_;  // The reverse.
  Strides strides_[3] = {};
};

template <Real T>
void gemm(const Region<const T>& a, const Region<const T>& b, const Target<T>& c, const Region<const T>& bias) {
  if (c.view.size() == 0) return;
  const BatchedProduct<T> product(a, b, c.view);
  if (bias && product.has_terms() && product.run_with_bias(bias)) return;
  const bool starts = c.write == Write::Assign && (bias || !product.has_terms());
  if (starts) {
    const Source<T> start = bias ? Source<T>(bias) : Source<T>(0);
    map<1, 1>(Identity{}, c.view.shape(), &start, &c);
  }
  if (product.has_terms()) product.run(starts || c.write == Write::Add);
}

}  // namespace slimgrad::detail::cuda
