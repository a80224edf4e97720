#include "support/reference.hpp"

namespace {

template <class X>
auto heads_of(const X& x, Index first, Index end) {
  return sg::slice(x, 2, first, end);
}

}  // namespace

TEST_CASE("attention agrees with PyTorch and finite differences, in tiles of any size") {
  for (const Index tile : {0, 2}) {
    const Slabs slabs(tile);
    const bool smooth = !simulated || tile == 0;  // The simulator is slow.
    check_op("attention", GIVES(sg::attention(in[0], in[1], in[2])), smooth);
    check_op(
        "attention_causal",
        GIVES(sg::attention(heads_of(in[0], 0, 1), heads_of(in[0], 1, 2), heads_of(in[0], 2, 3), {.causal = true})),
        smooth);
    check_op("attention_grouped", GIVES(sg::attention(in[0], in[1], in[2], {.causal = true})), smooth);
    check_op("attention_padded", GIVES(sg::attention(in[0], in[1], in[2], in.ids, {.causal = true})), smooth);
  }
}

TEST_CASE("rope agrees with PyTorch and finite differences") {
  check_op("rope", GIVES(sg::rope(in[0])));
  check_op("rope_interleaved", GIVES(sg::rope(in[0], {.theta = 100, .interleaved = true, .offset = 5})));
  check_op("rope_positions", GIVES(sg::rope(in[0], in.ids, {.offset = 1, .frequencies = {1, 0.3}, .scale = 1.2})));
  check_op("rope_shared_positions",
           GIVES(sg::rope(in[0], in.ids, {.interleaved = true, .offset = 1, .frequencies = {1, 0.3}, .scale = 1.2})));
}

TEST_CASE("attention's dropout drops weights, the same ones in any tiles and in backward") {
  const auto dropped = [](Index tile) {
    const Slabs slabs(tile);
    sg::seed(1);
    Values identity(2 * 20 * 20);
    for (int i = 0; i < 40; ++i) identity[i * 20 + i % 20] = 1;
    const Tensor zeros = Tensor::zeros({2, 20, 1, 1});
    return values_of(
        sg::attention(Tensor::zeros({2, 20, 2, 1}), zeros, Tensor::from(identity, {2, 20, 1, 20}), {.dropout = 0.25}));
  };
  const Values weights = dropped(0);
  CHECK(difference(dropped(7), weights, 1e-6) == "");
  CHECK(std::count(weights.begin(), weights.end(), 0) == Approx(400).epsilon(0.15));
  CHECK(*std::max_element(weights.begin(), weights.end()) == Approx(1 / (20 * 0.75)));
  CHECK(!std::equal(weights.begin(), weights.begin() + 20, weights.begin() + 20));
  CHECK(!std::equal(weights.begin(), weights.begin() + 800, weights.begin() + 800));

  const Slabs slabs(2);
  Inputs<double> inputs;
  inputs.all.emplace_back(TensorOf<double>::randn({1, 5, 3, 2}));
  // The keys overlap the queries, so their gradients do too.
  CHECK(finite_difference_mismatch(inputs, [](const Inputs<double>& in) {
          sg::seed(2);
          return sg::attention(heads_of(in[0], 0, 2), heads_of(in[0], 1, 3), heads_of(in[0], 1, 3),
                               {.causal = true, .dropout = 0.3});
        }) == "");
}

TEST_CASE("attention in full-sized tiles equals the same maths written out" * doctest::skip(simulated)) {
  const auto gradient = [](bool tiled) {
    sg::seed(0);
    const Parameter x(Tensor::randn({1, 600, 6, 4}));
    const auto head = [&](Index i) { return sg::transpose(heads_of(x, 2 * i, 2 * i + 2), 1, 2); };
    const Tensor weights = sg::softmax(sg::matmul(head(0), sg::transpose(head(1), 2, 3)) / 2);
    const Tensor y = tiled ? sg::attention(heads_of(x, 0, 2), heads_of(x, 2, 4), heads_of(x, 4, 6))
                           : sg::transpose(sg::matmul(weights, head(2)), 1, 2);
    sg::backward(sg::sum(y * y));
    return values_of(x.grad());
  };
  CHECK(difference(gradient(true), gradient(false), 1e-4) == "");
}

TEST_CASE("attention's memory grows linearly from 512 to 5,120 tokens") {
  const auto peak = [](Index time) {
    const Parameter x(Tensor::zeros({1, time, 36, 64}));
    const Tensor y = sg::attention(heads_of(x, 0, 12), heads_of(x, 12, 24), heads_of(x, 24, 36), {.causal = true});
    return sg::plan(sg::sum(y)).peak_bytes;
  };
  CHECK(peak(5120) <= 10 * peak(512));
  // Past the size of a tile, a token adds its q, k, v, result and two statistics, and as much for their gradients. The
  // GPU's kernel has one more number in its workspace.
  CHECK(peak(5120) - peak(2560) == 2560 * sizeof(float) * 12 * (2 * (4 * 64 + 2) + (on_gpu ? 1 : 0)));
}

TEST_CASE("attention survives huge scores and empty sequences, and refuses what does not fit") {
  const Tensor large = Tensor::from({1e15, -1e15}, {1, 2, 1, 1});
  CHECK_CLOSE(sg::attention(large, large, Tensor::from({3, 5}, {1, 2, 1, 1})), 0, {3, 5});
  const Parameter none(Tensor::zeros({1, 0, 1, 1}));
  CHECK(sg::backward(sg::sum(sg::attention(large, none, none)) + sg::sum(sg::attention(none, large, large))).item() ==
        0);

  const Tensor x = Tensor::zeros({2, 5, 4, 8});
  CHECK_FAILS(ShapeError, "[batch, time, heads, head_size]", sg::attention(x, x, Tensor::zeros({2, 5, 32})));
  CHECK_FAILS(ShapeError, "a multiple", sg::attention(x, heads_of(x, 0, 3), heads_of(x, 0, 3)));
  CHECK_FAILS(ShapeError, "more time steps",
              sg::attention(x, sg::slice(x, 1, 0, 4), sg::slice(x, 1, 0, 4), {.causal = true}));
  CHECK_FAILS(ShapeError, "must be [2, 5]", sg::attention(x, x, x, Labels::ones({5})));
  CHECK_FAILS(ValueError, "dropout is 2", sg::attention(x, x, x, {.dropout = 2}));
  CHECK_FAILS(ShapeError, "an even head size", sg::rope(sg::slice(x, 3, 0, 7)));
  CHECK_FAILS(ValueError, "theta is 0", sg::rope(x, {.theta = 0}));
}

TEST_CASE_TEMPLATE("what padded keys and values hold has no effect on results or gradients", T, float, Bf16) {
  const auto attend = [](double padding, bool causal) {
    sg::seed(0);
    const Slabs slabs(2);
    const Labels mask = Labels::from({1, 0, 1, 1, 0, 0, 0, 0, 0, 0}, {2, 5});
    const auto padded = [&] {
      return sg::where(sg::reshape(mask, {2, 5, 1, 1}), TensorOf<T>::randn({2, 5, 1, 3}), padding);
    };
    const ParameterOf<T> q(TensorOf<T>::randn({2, 3, 2, 3})), k(padded()), v(padded());
    const TensorOf<T> y = sg::attention(q, k, v, mask, {.causal = causal});
    sg::backward(sg::keeping(sg::sum(y * y), y));
    return std::vector{values_of(y), values_of(q.grad()), values_of(k.grad()), values_of(v.grad())};
  };
  for (const bool causal : {false, true}) {
    for (const double padding : {not_a_number, inf, 3e38}) CHECK(attend(padding, causal) == attend(0, causal));
  }
}

TEST_CASE("a mask that is meant to be added to the scores is refused, with the remedy") {
  const Parameter x(Tensor::from({1, 2, 4}, {1, 3, 1, 1}));
  const Tensor q = Tensor::zeros({1, 1, 1, 1});
  for (const double hidden : {-1e9, -inf, -0.5, not_a_number}) {
    const Tensor mask = Tensor::from(Values{0, 0, hidden}, {1, 3});
    CHECK_FAILS(ValueError, "pass mask == 0", sg::attention(q, x, x, mask).item());
    CHECK_FAILS(ValueError, "pass mask == 0", sg::backward(sg::attention(q, x, x, mask)));
    CHECK(!x.has_grad());
    CHECK(sg::attention(q, x, x, mask == 0).item() == 1.5);
  }
  CHECK_FAILS(ValueError, "1 for a key that counts",
              sg::attention(q, x, x, Labels::from({0, 0, -10'000}, {1, 3})).item());
  CHECK(sg::attention(q, x, x, Labels::from({50'256, 0, 7}, {1, 3})).item() == 2.5);
}
