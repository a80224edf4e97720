#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "slimgrad/lm/detail/errors.hpp"

namespace slimgrad::lm::detail {

/// Draws tokens from logits. As in transformers, the temperature applies first, then top-k, and then top-p.
class Sampler {
 public:
  Sampler(double temperature, Index top_k, double top_p, std::uint64_t seed)
      : temperature_(temperature), top_k_(top_k), top_p_(top_p), random_(seed) {
    if (!(temperature >= 0) || !std::isfinite(temperature) || top_k < 0 || !(top_p > 0 && top_p <= 1)) {
      fail<ValueError>("generate: the temperature is ", temperature, ", top_k ", top_k, " and top_p ", top_p,
                       ", but the first two must be at least 0, and top_p above 0 and at most 1");
    }
  }

  std::int64_t draw(std::span<const float> logits) {
    std::size_t best = 0;
    float largest = logits[0];
    bool has_nan = false;
    for (std::size_t i = 0; i < logits.size(); ++i) {
      if (logits[i] <= largest) continue;
      has_nan = has_nan || std::isnan(logits[i]);
      largest = logits[best = i];
    }
    if (has_nan || !std::isfinite(largest)) fail<NonFiniteError>("generate: the model's logits are not finite");
    if (temperature_ == 0) return static_cast<std::int64_t>(best);

    const auto weight_of = [&](std::size_t id) { return std::exp((logits[id] - largest) / temperature_); };
    const auto is_less_likely = [&](std::size_t a, std::size_t b) {
      return logits[a] != logits[b] ? logits[a] < logits[b] : a > b;
    };
    ids_.resize(logits.size());
    std::iota(ids_.begin(), ids_.end(), 0);
    if (top_k_ > 0 && top_k_ < std::ssize(ids_)) {
      std::partial_sort(ids_.begin(), ids_.begin() + top_k_, ids_.end(),
                        [&](std::size_t a, std::size_t b) { return is_less_likely(b, a); });
      ids_.resize(top_k_);
    }
    double total = 0;
    for (const std::size_t id : ids_) total += weight_of(id);
    auto first = ids_.begin();
    if (top_p_ < 1) {
      // The likeliest go to the end one by one, so the rest are never sorted.
      std::ranges::make_heap(ids_, is_less_likely);
      const double wanted = top_p_ * total;
      for (first = ids_.end(), total = 0; first != ids_.begin() && total < wanted; total += weight_of(*--first))
        std::pop_heap(ids_.begin(), first, is_less_likely);
    }
    double left = static_cast<double>(random_() >> 11) * 0x1p-53 * total;
    for (; first != ids_.end(); ++first) {
      left -= weight_of(*first);
      if (left < 0) return static_cast<std::int64_t>(*first);
    }
    return static_cast<std::int64_t>(best);
  }

 private:
  double temperature_;
  Index top_k_;
  double top_p_;
  std::mt19937_64 random_;
  std::vector<std::size_t> ids_;
};

}  // namespace slimgrad::lm::detail
