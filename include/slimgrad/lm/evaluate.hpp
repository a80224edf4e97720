#pragma once

#include <algorithm>
#include <optional>

#include "slimgrad/lm/batches.hpp"
#include "slimgrad/lm/detail/model/mode_scope.hpp"
#include "slimgrad/lm/model.hpp"

namespace slimgrad::lm {

/// What `evaluate` returns.
struct Evaluation {
  double loss = 0;   ///< The mean over the tokens that count.
  Index tokens = 0;  ///< How many those are.
};

/// The loss on a dataset, without dropout. The context is at most the model's.
template <Real T, Device D>
Evaluation evaluate(const Model<T, D>& model, const Dataset& data, BatchOptions options = {}) {
  options.context = std::min(options.context, model.context());
  const detail::ModeScope mode(inside(model).ready(), false);
  Evaluation total;
  Batches batches(data, options);
  while (const std::optional<Batch> batch = batches.next()) {
    total.loss += cast<float>(model.loss(*batch)).item() * static_cast<double>(batch->tokens());
    total.tokens += batch->tokens();
  }
  if (total.tokens == 0) detail::fail<ValueError>("evaluate: no token counts within a context of ", options.context);
  total.loss /= static_cast<double>(total.tokens);
  return total;
}

}  // namespace slimgrad::lm
