#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "slimgrad/nn/linear.hpp"
#include "slimgrad/ops/low_rank.hpp"

namespace slimgrad::nn {

struct LoraOptions {
  Index rank = 8;
  double alpha = 8;    ///< The adapters' output is scaled by alpha / rank.
  double dropout = 0;  ///< The probability of dropping an input of the adapters, in training mode.
};

/// A LoRA layer (Hu et al., 2021): a frozen Linear plus trainable low-rank adapters, x (weight + alpha / rank * b a)^T
/// + bias. `b` starts at zero. The weight and bias keep the Linear's field names, so its files still load, and the
/// adapters have PEFT's names.
/// x: [..., inputs] -> [..., outputs]
template <Real T = float, Device D = Cpu>
struct Lora {
  Parameter<T, D> weight;
  Parameter<T, D> bias;
  Parameter<T, D> a;            ///< [rank, inputs]
  Parameter<T, D> b;            ///< [outputs, rank]
  mutable LoraOptions options;  ///< Loading adapters sets `alpha` to the one that they were saved with.
  bool training = true;

  /// Takes over the parameters of `base`, freezes them, and frees their gradients and optimizer state.
  [[gnu::cold]] explicit Lora(Linear<T, D>&& base, LoraOptions settings = {}) : options(settings) {
    if (options.rank < 1 || !std::isfinite(options.alpha)) {
      detail::fail<ValueError>("Lora: the rank is ", options.rank, " and alpha ", options.alpha,
                               " but they must be at least 1 and finite");
    }
    detail::require_fraction("Lora", "dropout", options.dropout);
    const Shape& shape = base.weight.shape();
    a = detail::fan_in_uniform<T, D>(detail::layer_shape("Lora", {options.rank, shape[1]}), shape[1]);
    b = Tensor<T, D>::zeros({shape[0], options.rank});
    detail::Access::impl(b)->alpha = options.alpha;
    set_trainable(base, false);
    clear_grad(base);
    clear_state(base);
    weight = std::move(base.weight);
    bias = std::move(base.bias);
  }

  template <TensorLike X>
  Tensor<T, D> operator()(const X& x) const {
    detail::require_alike<Tensor<T, D>, X>();
    if (!a) return bias ? linear(x, weight, bias) : linear(x, weight);
    return detail::low_rank_linear<T, D>(detail::edge_of(x), detail::edge_of(weight),
                                         bias ? std::optional(detail::edge_of(bias)) : std::nullopt, detail::edge_of(a),
                                         detail::edge_of(b), scale(), training ? options.dropout : 0);
  }

  /// Adds the adapters' update to the weight and drops them: this layer then works, and saves, as a Linear. The
  /// returned Linear is tied to it, and still frozen. A weight that was ever tied is copied first; any other changes in
  /// place. A quantised weight becomes dense, and a lazy one goes to a working file.
  Linear<T, D> merge() {
    if (a) {
      const Tensor<T, D> scaled = b * scale();
      if (detail::Access::impl(weight)->was_tied) untie();
      detail::add_matmul<T, D>(detail::edge_of(scaled), detail::edge_of(a), *detail::Access::impl(weight));
      a = {};
      b = {};
    }
    return {weight.tied(), bias ? bias.tied() : Parameter<T, D>()};
  }

  void fields(detail::FieldVisitor auto&& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("lora_A.weight", a);
    const detail::AdapterScope scope(options.alpha);
    visit("lora_B.weight", b);
  }

 private:
  /// Merging gives a value that is not plain a new buffer, so that needs no copy here.
  void untie() {
    const std::shared_ptr<detail::ParameterImpl> tied = detail::Access::impl(weight);
    weight = Parameter<T, D>(tied->is_plain() ? Tensor<T, D>(weight) : Tensor<T, D>::zeros(weight.shape()));
    weight.set_trainable(false);
    if (tied->is_plain()) return;
    tied->materialize();
    detail::Access::impl(weight)->share_value(*tied);
    detail::Access::impl(weight)->residence = tied->residence;
  }

  [[nodiscard]] double scale() const {
    if (a.shape().rank() != 2 || weight.shape().rank() != 2 || a.shape()[1] != weight.shape()[1] ||
        b.shape() != Shape(weight.shape()[0], a.shape()[0])) {
      detail::fail<ShapeError>("Lora: the adapters have shapes ", a.shape(), " and ", b.shape(), " but the weight has ",
                               weight.shape(), "; they must be [rank, inputs] and [outputs, rank]");
    }
    return options.alpha / static_cast<double>(a.shape()[0]);
  }
};

}  // namespace slimgrad::nn
