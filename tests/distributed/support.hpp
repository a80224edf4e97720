#pragma once

// The tests of the suite "ranks" run on every rank of a job that mpirun starts.

#include <slimgrad/io.hpp>

#include "support/support.hpp"

#ifdef SLIMGRAD_CUDA
#include <slimgrad/nccl.hpp>
using World = sg::NcclCommunicator;
#else
#include <slimgrad/mpi.hpp>
using World = sg::MpiCommunicator;
#endif

namespace ranks {

using sg::save::Keep;
using sg::update::Accumulate;
using sg::update::DataParallel;
using sg::update::InBackward;

/// Whether every rank has these bits.
inline bool all_have(Values values) {
  Values first = values;
  MPI_Bcast(first.data(), static_cast<int>(first.size()), MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return World().mean(first == values ? 0 : 1) == 0;
}

/// A tie, a chain, lengths that no count of ranks divides, a scalar, and an empty parameter.
template <class T = float>
struct Net {
  static constexpr Index rows = 4;  // For each rank.

  Embedding<T> table{11, 64};
  LayerNorm<T> norm{64};
  Linear<T> up{64, 512};
  Linear<T> down{512, 67};
  Linear<T> back{67, 64};
  ParameterOf<T> gain{TensorOf<T>::full({}, T(0.2))};
  ParameterOf<T> empty{TensorOf<T>::zeros({0, 3})};

  explicit Net(int seed = 0) : table((sg::seed(seed), 11), 64) {}

  /// Of `count` rows of the step's batch.
  [[nodiscard]] TensorOf<T> loss(int step, Index first, Index count) const {
    std::vector<std::int64_t> ids;
    for (Index i = first; i < first + count; ++i) ids.insert(ids.end(), {(i * i + step) % 11, (3 * i + 2 * step) % 11});
    const Labels pairs = Labels::from(ids, {count, 2});
    const TensorOf<T> x = table(sg::slice(pairs, 1, 0, 1));
    const TensorOf<T> y = x * gain + back(down(sg::tanh(up(norm(x)))));
    return sg::cross_entropy(sg::linear(y, table.weight), sg::slice(pairs, 1, 1, 2)) + sg::sum(empty);
  }

  [[nodiscard]] TensorOf<T> own_loss(int step) const { return loss(step, rows * World().rank(), rows); }
  [[nodiscard]] TensorOf<T> joined_loss(int step) const { return loss(step, 0, rows * World().size()); }

  [[nodiscard]] Values weights() const { return weights_of<T>(*this); }

  void fields(auto&& visit) {
    visit("table", table);
    visit("norm", norm);
    visit("up", up);
    visit("down", down);
    visit("back", back);
    visit("gain", gain);
    visit("empty", empty);
  }
};

/// The distance between two models, over how far `expected` has come from `start`.
inline double drift(const Values& actual, const Values& expected, const Values& start) {
  double gap = 0;
  double way = 0;
  for (std::size_t i = 0; i < start.size(); ++i) {
    gap += std::pow(actual[i] - expected[i], 2);
    way += std::pow(expected[i] - start[i], 2);
  }
  return std::sqrt(gap / way);
}

inline const sg::AdamW adam{.lr = 0.01, .eps = 1e-4};

}  // namespace ranks
