#pragma once

#include "slimgrad/policy/data_parallel.hpp"
#include "slimgrad/train/backward.hpp"

namespace slimgrad {

/// The data-parallel `step`: makes the whole model the same on every rank, averages any gradients that the ranks have
/// stored, and gives those to the inner policy. Every rank must call it.
template <Module M, Device D, detail::HeldPolicy Inner>
void step(const M& model, const update::DataParallel<D, Inner>& policy) {
  auto erased = detail::erase<D>(policy);
  erased.fields = detail::parameters_of(detail::all_fields(model));
  const auto nothing = Tensor<float, D>::zeros({});
  detail::run_step<D>({&detail::edge_of(nothing), 1}, detail::borrowed_tag<D>(save::Keep{}), erased);
}

}  // namespace slimgrad
