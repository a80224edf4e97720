#pragma once

// Norms and log-sum-exp in one kernel each. A row is read twice, the second time from the cache. No row may be empty.

#include <limits>

#include "slimgrad/detail/backend/cuda/scalar.hpp"
#include "slimgrad/detail/backend/cuda/walk.hpp"

namespace slimgrad::detail::cuda {

/// Merges this thread's share of a row into `sum`. A whole pack is spared the test of each element.
template <Real T, std::copy_constructible Merge>
__device__ __forceinline__ T fold_row(const Row& row, const PackOperand<T>& x, Index start, T sum, Merge merge) {
  row.for_each_pack<pack_width<T>>([&](Index column, int size) {
    const Pack<T> pack = load<pack_width<T>>(x, start + column * x.step, size);
    if (size == pack_width<T>) {
      for (const T item : pack.items) sum = merge(sum, item);
      return;
    }
    SLIMGRAD_UNROLL(8)
    for (int i = 0; i < pack_width<T>; ++i) sum = i < size ? merge(sum, pack.items[i]) : sum;
  });
  return sum;
}

template <Real T>
struct RowMoments {
  PackOperand<T> x;
  Address<T> means;
  Address<T> variances;
  bool centres;

  __device__ void operator()(const Row& row, const Index* at) const {
    const auto count = static_cast<T>(row.length);
    T mean = 0;
    if (centres) {
      const T first = x.data.get(at[0]);
      mean =
          first + row.total(fold_row(row, x, at[0], T{0}, [=](T sum, T item) { return sum + (item - first); })) / count;
    }
    const T squares =
        row.total(fold_row(row, x, at[0], T{0}, [=](T sum, T item) { return sum + (item - mean) * (item - mean); }));
    if (!row.leads()) return;
    means.set(at[1], mean);
    variances.set(at[2], squares / count);
  }
};

/// Unless it `centres`, the mean is taken as 0.
template <Real T>
void row_moments(const Region<const T>& x, bool centres, const Region<T>& mean, const Region<T>& variance) {
  for_each_row<3>(x.shape(), {x.layout(), mean.layout(), variance.layout()},
                  RowMoments<T>{PackOperand<T>::along_rows(x), mean.data(), variance.data(), centres});
}

/// What both directions of a layer or RMS norm read.
template <Real T>
struct NormedRows {
  Region<const T> x, mean, variance, weight;
  double eps;
  bool centres;
};

/// Forward, where `other` is the bias, or else the gradient of `x`, where it is that of the result.
template <Real T, bool Backward>
struct RowNorm {
  static constexpr int width = pack_width<T>;

  PackOperand<T> x, weight, other, to;
  Address<const T> means;
  Address<const T> variances;
  T eps;
  bool centres;

  __device__ void operator()(const Row& row, const Index* at) const {
    const T mean = means.get(at[3]);
    const T scale = 1 / std::sqrt(variances.get(at[4]) + eps);
    // Gives `visit` the normalised elements, the weights and the other operand.
    const auto for_each_pack = [&](auto visit) {
      row.for_each_pack<width>([&](Index column, int size) {
        const Index offsets[] = {at[0] + column * x.step, column * weight.step, at[1] + column * other.step};
        const Pack<T> started[] = {start_load<width>(x, offsets[0], size), start_load<width>(weight, offsets[1], size),
                                   start_load<width>(other, offsets[2], size)};
        Pack<T> normal = finish_load(x, offsets[0], size, started[0]);
        for (T& item : normal.items) item = (item - mean) * scale;
        visit(column, size, normal, finish_load(weight, offsets[1], size, started[1]),
              finish_load(other, offsets[2], size, started[2]));
      });
    };
    T total = 0;
    T total_along = 0;
    if constexpr (Backward) {
      for_each_pack([&](Index, int size, const Pack<T>& normal, const Pack<T>& weights, const Pack<T>& gradients) {
        SLIMGRAD_UNROLL(8)
        for (int i = 0; i < width; ++i) {
          if (i >= size) continue;
          total += gradients.items[i] * weights.items[i];
          total_along += gradients.items[i] * normal.items[i] * weights.items[i];
        }
      });
      total = centres ? row.total(total) / static_cast<T>(row.length) : 0;
      total_along = row.total(total_along) / static_cast<T>(row.length);
    }
    for_each_pack([&](Index column, int size, Pack<T> normal, const Pack<T>& weights, const Pack<T>& others) {
      SLIMGRAD_UNROLL(8)
      for (int i = 0; i < width; ++i) {
        T& item = normal.items[i];
        item = Backward ? scale * (others.items[i] * weights.items[i] - std::fma(item, total_along, total))
                        : std::fma(item, weights.items[i], others.items[i]);
      }
      store(to, at[2] + column * to.step, size, normal);
    });
  }
};

/// `to` may be the same view as `x` or as `other`, which may be missing.
template <bool Backward, Real T>
void normalize_rows(const NormedRows<T>& rows, const Region<const T>& other, const Target<T>& to) {
  using Operand = PackOperand<T>;
  for_each_row<5>(rows.x.shape(),
                  {rows.x.layout(), other.layout(), to.view.layout(), rows.mean.layout(), rows.variance.layout()},
                  RowNorm<T, Backward>{Operand::along_rows(rows.x), Operand::along_rows(rows.weight),
                                       Operand::along_rows(other), Operand::along_rows(to.view, to.write),
                                       rows.mean.data(), rows.variance.data(), static_cast<T>(rows.eps), rows.centres});
}

template <Real T>
struct RowLogSumExp {
  PackOperand<T> x;
  Address<T> maxima;
  Address<T> log_totals;
  T lowest;

  __device__ void operator()(const Row& row, const Index* at) const {
    const auto larger = [](T a, T b) { return max_or_nan<Scalar<T>>(a, b).value; };
    const T top = row.merged(fold_row(row, x, at[0], lowest, larger), larger);
    const T total = row.total(fold_row(row, x, at[0], T{0}, [=](T sum, T item) { return sum + std::exp(item - top); }));
    if (!row.leads()) return;
    maxima.set(at[1], top);
    log_totals.set(at[2], std::log(total));
  }
};

template <Real T>
void log_sum_exp(const Region<const T>& x, const Region<T>& maximum, const Region<T>& log_total) {
  for_each_row<3>(x.shape(), {x.layout(), maximum.layout(), log_total.layout()},
                  RowLogSumExp<T>{PackOperand<T>::along_rows(x), maximum.data(), log_total.data(),
                                  std::numeric_limits<T>::lowest()});
}

}  // namespace slimgrad::detail::cuda
