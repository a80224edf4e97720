// Functions of whole distributions over the last axis, from their logits.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/expr/arithmetic.hpp"
#include "slimgrad/ops/log_softmax_bypass.hpp"
#include "slimgrad/ops/losses.hpp"
#include "slimgrad/ops/summarize_logits.hpp"

namespace slimgrad {
namespace detail {

/// The columns of a Divergence. Each distribution has a maximum and a log total, as in a LogitSummary.
enum DivergenceSummary : std::uint8_t {
  TargetMaximum,
  TargetLogTotal,
  ModelMaximum,
  ModelLogTotal,
  Diverged,
  DivergenceWidth
};

/// A logit of -infinity has no probability, even in a slab that has no other.
template <Lane V>
SLIMGRAD_FN V log_probability(V x, V maximum, V log_total) {
  return where(x == V(-infinity), x, (x - maximum) - log_total);
}

struct DivergenceTerm {
  template <Lane V>
  SLIMGRAD_FN V operator()(V t, V t_maximum, V t_log_total, V m, V m_maximum, V m_log_total) const {
    const V target = log_probability(t, t_maximum, t_log_total);
    return scale_or_zero(exp(target), target - log_probability(m, m_maximum, m_log_total));
  }
};

/// The gradients of the target's logits and of the model's.
struct DivergenceGradient {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V t, V t_maximum, V t_log_total, V m, V m_maximum, V m_log_total, V value,
                                     V gradient) const {
    const V target = log_probability(t, t_maximum, t_log_total);
    const V model = log_probability(m, m_maximum, m_log_total);
    const V probability = exp(target);
    return {scale_or_zero(gradient * probability, where(probability == V(0), V(0), (target - model) - value)),
            scale_or_zero(gradient, exp(model) - probability)};
  }
};

/// The divergence of two ranges of columns together is the mean of theirs, plus that of the ranges' shares.
struct JoinDivergences {
  bool has_model;

  template <Lane V>
  struct Joined {
    V maximum, log_total, log_shares[2];

    SLIMGRAD_FN Joined(V a_maximum, V a_log_total, V b_maximum, V b_log_total)
        : maximum(max_or_nan(a_maximum, b_maximum)) {
      const V a = (a_maximum - maximum) + a_log_total;
      const V b = (b_maximum - maximum) + b_log_total;
      log_total = log(exp(a) + exp(b));
      log_shares[0] = log_probability(a, V(0), log_total);
      log_shares[1] = log_probability(b, V(0), log_total);
    }
  };

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 5> operator()(V a0, V a1, V a2, V a3, V a_value, V b0, V b1, V b2, V b3, V b_value) const {
    const Joined<V> target(a0, a1, b0, b1);
    const Joined<V> model(a2, a3, b2, b3);
    const V values[] = {a_value, b_value};
    V sum(0);
    for (int i = 0; i < 2; ++i)
      sum += scale_or_zero(exp(target.log_shares[i]),
                           values[i] + (target.log_shares[i] - (has_model ? model.log_shares[i] : V(0))));
    return {target.maximum, target.log_total, model.maximum, has_model ? model.log_total : V(0), sum};
  }
};

/// sum(p * (log p - log q)) for each row. Inputs: the logits of p and, optionally, those of q. Without them log q is 0,
/// which gives the entropy, negated.
template <Real T, Device D>
class Divergence final : public RowSummary<T, D> {
 public:
  Divergence(std::string_view name, std::vector<Edge>&& operands)
      : RowSummary<T, D>({.name = name, .form = Form::Divergence}, DivergenceWidth, std::move(operands)) {}

  void backward(const Call& call) const override {
    const Region<T> s = call.output<T>();
    map<T, D>(DivergenceGradient{}, call.input<T>(0).shape(),
              {call.input<T>(0), column(s, TargetMaximum), column(s, TargetLogTotal), call.input_or<T>(1, 0),
               column(s, ModelMaximum), column(s, ModelLogTotal), column(s, Diverged),
               column(call.output_gradient<T>(), Diverged)},
              {call.input_gradient<T>(0), call.input_gradient<T>(1)});
  }

 private:
  [[nodiscard]] bool has_model() const { return this->inputs.size() > 1; }

  void summarize(const Call& call, const Region<T>& s) const override {
    fill<T, D>(s, 0);
    log_sum_exp<T, D>(call.input<T>(0), column(s, TargetMaximum), column(s, TargetLogTotal));
    if (has_model()) log_sum_exp<T, D>(call.input<T>(1), column(s, ModelMaximum), column(s, ModelLogTotal));
    map<T, D>(DivergenceTerm{}, call.input<T>(0).shape(),
              {call.input<T>(0), column(s, TargetMaximum), column(s, TargetLogTotal), call.input_or<T>(1, 0),
               column(s, ModelMaximum), column(s, ModelLogTotal)},
              {column(s, Diverged)});
  }

  void join(const Region<const T>& part, const Region<T>& total) const override {
    Source<T> sources[2 * DivergenceWidth];
    Target<T> targets[DivergenceWidth];
    for (int i = 0; i < DivergenceWidth; ++i) {
      sources[i] = column(total, i);
      sources[DivergenceWidth + i] = column(part, i);
      targets[i] = column(total, i);
    }
    map<T, D>(JoinDivergences{has_model()}, targets[0].view.shape(), sources, targets);
  }
};

/// A row's log-sum-exp from its maximum, which counts as a constant, and its log total.
struct LogSumExp {
  static constexpr InputSet reads(int /*slope*/) { return 0; }

  template <Lane V>
  SLIMGRAD_FN V value(V maximum, V log_total) const {
    return where(maximum == V(infinity), maximum, maximum + log_total);
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> slopes(V /*maximum*/, V /*log_total*/, V /*y*/) const {
    return {V(0), V(1)};
  }
};

inline namespace engine {

template <std::floating_point T, Device D>
Edge logsumexp(const Edge& x) {
  features_of("logsumexp", x.shape());
  const Edge summary = summarize_logits<T, D>("logsumexp", x, std::nullopt, std::nullopt, false);
  const auto part = [&](Index which) { return as_tensor<T, D>(column_of(summary, which, drop_last(x.shape()))); };
  return edge_of(combine("logsumexp", LogSumExp{}, part(RowMaximum), part(LogTotal)));
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(logsumexp);

template <std::floating_point T, Device D>
Edge entropy(const Edge& logits) {
  features_of("entropy", logits.shape());
  const Edge summary = make_edge<Divergence<T, D>>("entropy", edges(flattened_rows(bypass_log_softmax(logits))));
  return edge_of(as_tensor<T, D>(column_of(summary, Diverged, drop_last(logits.shape()))) * -1);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(entropy);

template <std::floating_point T, Device D>
Edge kl_div(const Edge& logits, const Edge& target, Reduction reduction) {
  features_of("kl_div", logits.shape());
  require_same_shape("kl_div", logits.shape(), target.shape());
  const Edge summary =
      make_edge<Divergence<T, D>>("kl_div", edges(bypass_log_softmax(target), bypass_log_softmax(logits)));
  return reduced("kl_div", as_tensor<T, D>(column_of(summary, Diverged, drop_last(logits.shape()))), reduction);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(kl_div);

}  // namespace engine
}  // namespace detail

/// log(sum(exp(x))) over the last axis, without overflow.
/// x: [..., n] -> [...]
template <TensorLike X>
detail::TensorFor<X> logsumexp(const X& x) {
  detail::require_real<X>();
  return detail::tensor_like<X>(detail::logsumexp<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x)));
}

/// The entropy of softmax(logits), in nats. A logit of -infinity adds nothing.
/// logits: [..., classes] -> [...]
template <TensorLike X>
detail::TensorFor<X> entropy(const X& logits) {
  detail::require_real<X>();
  return detail::tensor_like<X>(detail::entropy<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(logits)));
}

/// The Kullback-Leibler divergence of each row, sum(p * log(p / q)), where p is softmax(target_logits) and q is
/// softmax(logits). Both get gradients. Mean is over the rows, like PyTorch's "batchmean".
/// logits, target_logits: [..., classes] -> [], or [...] with Reduction::None
template <TensorLike X, TensorLike Y>
detail::TensorFor<X> kl_div(const X& logits, const Y& target_logits, LossOptions options = {}) {
  detail::require_real<X, Y>();
  const detail::Edge& model = detail::edge_of(logits);
  return detail::tensor_like<X>(detail::kl_div<detail::ComputedOf<X>, detail::DeviceOf<X>>(
      model, detail::edge_of(target_logits), options.reduction));
}

}  // namespace slimgrad
