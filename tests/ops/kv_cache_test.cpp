#include <array>

#include "support/support.hpp"

TEST_CASE_TEMPLATE("attention over a cache equals attention over everything, a step or several at a time", T, float,
                   double, Bf16) {
  // The long case has several runs of keys, and the odd one ends in part of a packet.
  for (const auto& sizes : {std::array<Index, 3>{simulated ? 9 : 300, 64, 64}, {7, 5, 19}}) {
    const Index time = sizes[0];
    const TensorOf<T> q = TensorOf<T>::randn({2, time, 4, sizes[1]});
    const TensorOf<T> k = TensorOf<T>::randn({2, time, 2, sizes[1]});
    const TensorOf<T> v = TensorOf<T>::randn({2, time, 2, sizes[2]});
    const Labels padded = sg::concat({Labels::ones({1, time}), sg::pad(Labels::ones({1, 1}), 1, time - 1, 0)}, 0);
    for (const bool is_plain : {true, false}) {
      const sg::AttentionOptions options{
          .causal = true, .window = is_plain ? 0 : time - 3, .softcap = is_plain ? 0.0 : 2.0};
      const auto inputs = [&](Index end) {
        return sg::AttentionInputs<T, Device>{is_plain ? std::nullopt : std::optional(sg::slice(padded, 1, 0, end))};
      };
      sg::KvCache<T, Device> cache(std::vector<Parameter>(), time);
      std::vector<TensorOf<T>> parts;
      for (const Index end : {time - 4, time - 2, time - 1, time}) {
        const auto fresh = [&, begin = cache.length()](const TensorOf<T>& x) { return sg::slice(x, 1, begin, end); };
        parts.push_back(cache.attention(0, fresh(q), fresh(k), fresh(v), inputs(end), options));
      }
      const Values last = values_of(parts.back());  // Before the steps that it needs have been read.
      const TensorOf<T> whole = sg::attention(q, k, v, inputs(time), options);
      const double tolerance = std::is_same_v<T, Bf16> ? 1e-2 : 1e-5;
      CHECK(difference(last, values_of(sg::slice(whole, 1, time - 1, time)), tolerance) == "");
      CHECK(difference(values_of(sg::concat(parts, 1)), values_of(whole), tolerance) == "");
    }
  }
}

TEST_CASE("a cache is allocated once, and refuses more steps, other shapes, gradients and changed weights") {
  Parameter x(Tensor::ones({1, 1, 2, 8}));
  sg::KvCache<float, Device> cache(x, 4);
  sg::compute(cache.attention(0, x, x, x));
  const std::size_t held = live_bytes();
  CHECK(held == sizeof(float) * 16 * (1 + 2 * 4));
  sg::compute(cache.attention(0, x, x, x));
  CHECK(live_bytes() == held);
  const Tensor three = Tensor::ones({1, 3, 2, 8});
  CHECK_FAILS(ShapeError, "the 2 that are left", cache.attention(0, three, three, three));
  CHECK_FAILS(ShapeError, "this layer's cache has [1, 4, 2, 8]", cache.attention(0, x, x, Tensor::ones({1, 1, 2, 4})));
  CHECK_FAILS(ValueError, "has no gradient", sg::backward(sg::sum(cache.attention(0, x, x, x))));
  x.assign(Tensor::zeros(x.shape()));
  CHECK_FAILS(StaleError, "has changed", cache.attention(0, x, x, x));
}
